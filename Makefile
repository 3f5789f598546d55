PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev,diffusion,lora,open_clip,tensorboard,trackio,wandb]"
	touch $@

demo: setup
	$(BIN)/mmcontent train recipes/demo.yaml

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest
