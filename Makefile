# Each target installs what it needs into a virtual environment. docs/installing.md lists them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CHECK_PYTHON = import sys; sys.version_info >= (3, 11) or sys.exit( \
	"dirwrap needs Python 3.11 or newer, and $(PYTHON) is %d.%d. " % sys.version_info[:2] + \
	"Name a newer one, as in: make $(MAKECMDGOALS) PYTHON=python3.12")

.PHONY: demo test lowest newest colab notebooks lint bench compile gpu

demo: $(VENV)/.installed
	$(BIN)/dirwrap demo

test: $(VENV)/.installed-test
	.ci/test $(VENV)

# These three make temporary environments, with other versions of Python and of the dependencies.
lowest newest colab:
	.ci/$@

# The executed copies go to build/notebooks. With REFRESH=1 they replace the committed ones.
notebooks: $(VENV)/.installed-notebooks
	DIRWRAP_DATA="$(or $(realpath $(DATA)),$(DATA))" $(BIN)/python notebooks/run.py \
		notebooks/*.ipynb --output $(if $(REFRESH),notebooks,build/notebooks)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks

# Compiles the sampler for NVIDIA GPUs on a machine that has none. It needs x86-64 Linux.
compile: $(VENV)/.installed-cuda-compiler
	PYTHONPATH=$(VENV)/cuda JAX_PLATFORMS=cpu DIRWRAP_REQUIRE_CUDA=1 \
		$(BIN)/pytest -q tests/sampling/test_compilation.py

# This target installs nothing, and uses the CUDA build of JAX that PYTHON already has.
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
