# Every target sets up its own virtual environment. PYTHON must be 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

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

# The check comes first, since an environment keeps the Python that it was first made with.
$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dirwrap needs Python 3.11 or newer, and $(PYTHON) is %d.%d; name another, as in make PYTHON=python3.12." % sys.version_info[:2])'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

# Kept off the usual path, where JAX would warn of the missing card at every start.
$(VENV)/.installed-cuda-compiler: $(VENV)/.installed-test
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	$(BIN)/pip install -q --no-deps --upgrade --target $(VENV)/cuda \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
