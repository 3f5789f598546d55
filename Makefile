PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,diffusion,lora,onnx,openclip,tensorboard,trackio,wandb
PYTEST := pytest --numprocesses 2 --dist worksteal
# A peer for tests. Its metrics need none of its dependencies.
PEER := --no-deps clip_benchmark==1.6.2

.PHONY: setup demo test test-quick test-models test-lowest

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[$(EXTRAS)]"
	$(BIN)/pip install $(PEER)
	$(BIN)/python -m compileall -q mmcontent
	touch $@

demo: setup
	$(BIN)/mmcontent train recipes/demo.yaml

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m "not real_model"

test-quick: setup
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST) -m "not slow and not real_model"

# The real mask, gate, caption and open_clip models, which are a download of 2 GB.
test-models: setup
	$(BIN)/pytest -m real_model

# The tests, with the lowest version that pyproject.toml allows of each direct dependency.
test-lowest: .venv-lowest/.installed
	OMP_NUM_THREADS=1 .venv-lowest/bin/$(PYTEST) -m "not real_model"

.venv-lowest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install uv
	.venv-lowest/bin/uv pip install --python .venv-lowest --resolution lowest-direct --editable ".[$(EXTRAS)]"
	.venv-lowest/bin/uv pip install --python .venv-lowest $(PEER)
	touch $@
