PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# JAX is tested where there is no TensorFlow.
JAX_VENV ?= $(VENV)-jax
JAX_TESTS := -m pytest --confcutdir=tests/on_jax
JAX_PYTEST := PROFCB_TENSORFLOW_PYTHON=$(abspath $(BIN)/python) \
	$(JAX_VENV)/bin/python $(JAX_TESTS) tests/on_jax

# Tests and benchmarks start many processes, which would each compile their imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick-tensorflow quick-jax test-jax test-long test-gpu gpu-packages lint bench test-versions test-install

demo: $(VENV)/demo.installed
	$(BIN)/profcb demo

# With ARGS, only the tests that those pick in the TensorFlow environment.
test: $(VENV)/dev.installed $(JAX_VENV)/jax.installed
	$(if $(ARGS),$(BIN)/pytest $(ARGS),$(MAKE) --jobs 2 --keep-going --output-sync quick-tensorflow quick-jax)

# Three workers keep two cores busy, since many tests sleep.
quick-tensorflow:
	$(BIN)/pytest -m "not long" --numprocesses 3 --dist loadfile

quick-jax:
	$(JAX_PYTEST) -m "not long"

test-jax: $(VENV)/dev.installed $(JAX_VENV)/jax.installed
	$(JAX_PYTEST) $(ARGS)

test-long: $(VENV)/dev.installed $(JAX_VENV)/jax.installed
	$(BIN)/pytest -m long
	$(JAX_PYTEST) -m long

# With the machine's own Python, JAX and pytest. It installs nothing, and needs no network.
PLATFORM ?= gpu
test-gpu:
	PROFCB_PLATFORM=$(PLATFORM) PYTHONPATH=.gpu-packages$(if $(PYTHONPATH),:$(PYTHONPATH)) \
		$(PYTHON) $(JAX_TESTS) tests/on_jax/test_device.py tests/on_jax/test_keras.py tests/on_jax/test_loops.py $(ARGS)

# What such a machine may lack, for its version of Python. Run this where there is a network.
GPU_PYTHON ?= 3.12
GPU_PACKAGES ?= msgspec keras namex optree nvidia-ml-py
gpu-packages:
	$(PYTHON) -m pip install --quiet --upgrade --no-deps --no-compile --only-binary=:all: \
		--python-version $(GPU_PYTHON) --target .gpu-packages $(GPU_PACKAGES)

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: $(VENV)/bench.installed $(if $(ARGS),,test-long)
	PROFCB_JAX_PYTHON=$(JAX_VENV)/bin/python $(BIN)/python -m benchmarks $(ARGS)

test-versions: $(VENV)/nox.installed
	$(BIN)/nox --session tests jax torch $(ARGS)

test-install: $(VENV)/nox.installed
	$(BIN)/nox --session install $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[tensorflow,viewer]'
	touch $@

# Compiling every module would take as long as installing, and most are never imported.
$(VENV)/dev.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[tensorflow,viewer,test,lint]' tf-keras
	touch $@

$(JAX_VENV)/jax.installed: pyproject.toml
	$(PYTHON) -m venv $(JAX_VENV)
	$(JAX_VENV)/bin/pip install --quiet --no-compile --editable '.[jax]' pytest joblib cloudpickle
	touch $@

$(VENV)/nox.installed: | $(BIN)/python
	$(BIN)/pip install --quiet 'nox[uv]'
	touch $@

# The libraries whose slow calls have remedies.
$(VENV)/bench.installed: $(VENV)/dev.installed $(JAX_VENV)/jax.installed
	$(BIN)/pip install --quiet matplotlib scikit-learn
	$(JAX_VENV)/bin/pip install --quiet flax
	touch $@
