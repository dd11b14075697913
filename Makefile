PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint gpu

demo: .venv/installed
	$(BIN)/mmsep demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# The checks and timings for a GPU. FOLDER and VIDEOS are as in benchmarks/paper.py.
gpu: .venv/installed
	$(BIN)/pytest -s tests/conformance
	$(BIN)/python benchmarks/paper.py $(FOLDER) $(VIDEOS) $(PEERS)
	$(BIN)/python benchmarks/train.py --size large --batch 32 --steps 8

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
