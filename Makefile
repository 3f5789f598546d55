PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-quick

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev,diffusion,lora,onnx,openclip,tensorboard,trackio,wandb]"
	$(BIN)/pip install --no-deps clip_benchmark==1.6.2 # a peer for tests; its metrics need none of its dependencies
	$(BIN)/python -m compileall -q mmcontent
	touch $@

demo: setup
	$(BIN)/mmcontent train recipes/demo.yaml

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

test-quick: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow and not real_model"
