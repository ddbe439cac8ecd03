PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
STUDY ?= paper
OUT ?= runs/$(STUDY)
EXTRAS_gpu := cuda,dev
EXTRAS_peers := peers

.PHONY: install demo paper paper-page test test-slow lint constraints gpu-compile gpu-check

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	@# Uncompiled bytecode would add seconds to the start of every Ray worker.
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/lsam grid cluster/studies/demo.toml --out runs/demo
	$(BIN)/lsam report runs/demo

# Every table and figure of the paper. GRID and REPORT take options of those commands; docs/paper.md has examples.
paper: install
	$(BIN)/lsam spiral --out $(OUT)
	$(BIN)/lsam grid cluster/studies/$(STUDY).toml --out $(OUT) $(GRID)
	$(BIN)/lsam report $(OUT) $(REPORT)

paper-page: install
	$(BIN)/python benchmarks/paper_page.py

# CUDA's libraries take 5 GB, and PyTorch's clash with JAX's, so each has an environment of its own.
.venv-%/installed: .venv/installed
	test -x .venv-$*/bin/python || $(BIN)/python -m venv --without-pip .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$*/bin/python --compile-bytecode --constraint constraints.txt --editable '.[$(EXTRAS_$*)]'
	touch $@

gpu-compile: .venv-gpu/installed
	.venv-gpu/bin/python benchmarks/gpu_compile.py

gpu-check: .venv-gpu/installed .venv-peers/installed
	.venv-gpu/bin/python benchmarks/gpu_check.py --peers-python .venv-peers/bin/python $(if $(CASES),--cases $(CASES))

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

test-slow: install
	$(BIN)/pytest -m slow

constraints: install
	$(BIN)/uv pip compile --quiet --universal --upgrade --extra dev --extra cuda --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml
