PYTHON ?= python3
# Colab runs Python 3.13. Its JAX and Flax install on any Python that we support, though.
COLAB_PYTHON ?= $(shell PYENV_VERSION=3.13 python3.13 -c 'import sys; print(sys.executable)' 2>/dev/null || echo $(PYTHON))
PYTEST = -m pytest -n 2 --dist loadfile

.PHONY: demo test test-colab lint

demo: .venv/.product
	.venv/bin/brink demo

test: .venv/.tools
	.venv/bin/python $(PYTEST)

test-colab: .venv-colab/.tools
	.venv-colab/bin/python $(PYTEST) -m versions

lint: .venv/.tools
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -e .
	touch $@

.venv/.tools: .venv/.product
	.venv/bin/pip install --quiet -e '.[test,lint]'
	touch $@

.venv-colab/.tools: pyproject.toml .ci/colab.txt
	$(COLAB_PYTHON) -m venv .venv-colab
	.venv-colab/bin/pip install --quiet -c .ci/colab.txt -e '.[test]'
	touch $@
