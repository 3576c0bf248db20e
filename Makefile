PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin

.PHONY: install vllm run check test lint types

install: .venv/installed-$(EXTRAS)

.venv/installed-$(EXTRAS): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("samrpo needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

# In a folder of its own, which only the tests of vLLM put on their path: TRL and verl would import it in every process.
vllm: .venv/vllm

.venv/vllm: tests/vllm_on_cpu/requirements.txt | install
	rm -rf $@
	$(BIN)/pip install --no-deps --requirement $< --target $@

run: install
	$(BIN)/python experiments/run.py -m gamma=0,0.25,0.5,0.75,1

check: lint types
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow setuptools' package-dir, so it reads a copy that is laid out like the wheel.
types: install
	rm -rf build/types && mkdir -p build/types
	cp -Rp samrpo build/types && cp -Rp analysis conf experiments build/types/samrpo
	cd build/types && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache samrpo
