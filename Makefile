PYTHON ?= python3
# Colab runs Python 3.13, and the latest JAX needs it. Without it, pip takes the latest that fits.
COLAB_PYTHON ?= $(shell PYENV_VERSION=3.13 python3.13 -c 'import sys; print(sys.executable)' 2>/dev/null || echo $(PYTHON))
WORKERS ?= 2
PYTEST = -m pytest -n $(WORKERS) --dist loadfile
PIP = pip install --quiet --disable-pip-version-check
# Which tests run on the other versions of JAX. For all of them: TESTS='not examples'
TESTS ?= versions and not slow

.PHONY: demo test test-slow terms examples test-colab test-latest lint notebooks
.PHONY: cuda-check tpu-lowering tpu-check release-check

demo: .venv/.product
	.venv/bin/brink demo

test: .venv/.tools
	.venv/bin/python $(PYTEST)

test-slow: .venv/.tools
	.venv/bin/python $(PYTEST) -m slow --dist load

terms: .venv/.tools
	.venv/bin/python -m tests.zono_jax.terms.switch_off

examples: .venv/.tools
	.venv/bin/python $(PYTEST) -m examples --dist load

test-colab: .venv-colab/.tools
	.venv-colab/bin/python $(PYTEST) -m '$(TESTS)'

test-latest: .venv-latest/.tools
	.venv-latest/bin/python $(PYTEST) -m '$(TESTS)'

lint: .venv/.tools
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

notebooks: .venv-colab/.tools
	.venv-colab/bin/python .ci/run_notebooks.py notebooks/*.ipynb

cuda-check: .venv/.tools
	JAX_PLATFORMS=cpu .venv/bin/python .ci/compile_for.py cuda

tpu-lowering: .venv/.tools
	JAX_PLATFORMS=cpu .venv/bin/python .ci/compile_for.py tpu --lower

tpu-check: .venv-tpu/.tools
	.ci/tpu-check

# Unlike CI, this compiles every program for a TPU, and fails where it cannot.
release-check: .venv-tpu/.tools
	.ci/run
	.ci/tpu-check --all

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/$(PIP) -e .
	touch $@

.venv/.tools: .venv/.product
	.venv/bin/$(PIP) -e '.[test,lint,hub]' torch==2.13.0
	touch $@

# As on Colab: its versions are there first, and installing Brink has to leave them alone.
# The notebooks name protobuf in their install too, or pip would replace it for the latest onnx.
.venv-colab/.tools: pyproject.toml .ci/colab.txt
	$(COLAB_PYTHON) -m venv .venv-colab
	.venv-colab/bin/$(PIP) -r .ci/colab.txt
	.venv-colab/bin/$(PIP) -e '.[test,notebooks]' $$(grep ^protobuf .ci/colab.txt)
	.venv-colab/bin/pip freeze > .venv-colab/installed.txt
	@! grep '==' .ci/colab.txt | grep -vxFf .venv-colab/installed.txt || \
		{ echo "Installing Brink replaced these versions of Colab's."; exit 1; }
	touch $@

.venv-latest/.tools: pyproject.toml
	$(COLAB_PYTHON) -m venv .venv-latest
	.venv-latest/bin/$(PIP) --upgrade jax flax optax numpy -e '.[test]'
	touch $@

# This environment's Python may never have a network (see .ci/tpu-check), so another's pip fills it.
.venv-tpu/.tools: pyproject.toml | .venv/.product
	.venv/bin/python -m venv --clear --without-pip .venv-tpu
	.venv/bin/$(PIP) --no-compile --target .venv-tpu/lib/python*/site-packages \
		'jax[tpu]==0.10.2' 'flax==0.12.8' optax evosax chex tqdm
	touch $@
