# The start of each script in this folder. It moves to the repository's root, and makes a folder
# $scratch that is removed at the end.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Print the first of the given versions of Python that is on the PATH or in pyenv.
find_python() {
    local version python
    for version; do
        for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
            "$python" -c '' 2>/dev/null && echo "$python" && return
        done
    done
    echo "$0 needs one of these versions of Python, on the PATH or in pyenv: $*." >&2
    return 1
}

# Make the environment $2 with version $1 of Python, and put uv in it. Unlike pip, uv can choose
# the lowest versions that a project allows.
make_environment() {
    local python
    python=$(find_python "$1")
    "$python" -m venv "$2"
    "$2/bin/pip" install -q uv
}

# Keep every program that JAX compiles in the environment $1, for other processes to reuse.
cache_compilations() {
    JAX_COMPILATION_CACHE_DIR=$(cd "$1" && pwd)/jax-cache
    export JAX_COMPILATION_CACHE_DIR JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0
}
