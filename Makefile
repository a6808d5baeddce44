# Each target installs what it needs into a virtual environment. docs/installing.md lists them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CHECK_PYTHON = import sys; sys.version_info >= (3, 11) or sys.exit( \
	"dirwrap needs Python 3.11 or newer, and $(PYTHON) is %d.%d. " % sys.version_info[:2] + \
	"Name a newer one, as in: make $(MAKECMDGOALS) PYTHON=python3.12")

.PHONY: demo test newest notebooks lint bench compile gpu

demo: $(VENV)/.installed
	$(BIN)/dirwrap demo

# Compiling takes most of the time, so the workers share what they compile, and take whole files.
test: $(VENV)/.installed-test
	JAX_COMPILATION_CACHE_DIR=$(abspath $(VENV))/jax-cache JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0 \
		OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# Installs the package as users do, beside the newest jax. It finds a Python of 3.12 or newer.
newest:
	.ci/newest

# The executed copies, with their outputs, go to build/notebooks.
notebooks: $(VENV)/.installed-notebooks
	mkdir -p build/notebooks
	cp notebooks/*.ipynb build/notebooks
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace build/notebooks/*.ipynb

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks

# Compiles for NVIDIA cards without one. x86-64 Linux only.
compile: $(VENV)/.installed-cuda-compiler
	PYTHONPATH=$(VENV)/cuda JAX_PLATFORMS=cpu DIRWRAP_REQUIRE_CUDA=1 \
		$(BIN)/pytest -q tests/sampling/test_compilation.py

# The exception: it installs nothing, and uses the CUDA build of JAX that PYTHON already has.
gpu:
	PYTHON=$(PYTHON) .ci/gpu

# An environment keeps the Python that it was first made with. So a sound one is kept whatever
# PYTHON is now, and one that is too old or half made is cleared, once PYTHON has passed the check.
$(VENV)/.installed: pyproject.toml
	@$(BIN)/python -c '$(CHECK_PYTHON); import pip' 2>/dev/null || { \
		$(PYTHON) -c '$(CHECK_PYTHON)' && echo "Making the environment $(VENV) with $(PYTHON)." && \
		$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV); }
	$(BIN)/pip install -q -e .
	touch $@

# The CUDA plugin stays off the import path, or JAX would warn of the missing GPU at every start.
$(VENV)/.installed-cuda-compiler: $(VENV)/.installed-test
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	$(BIN)/pip install -q --no-deps --upgrade --target $(VENV)/cuda \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
