# Every target first sets up .venv. On a GPU machine, `make test-gpu` uses a second one with the gpu extra.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= cpu,openvino,rtx,train,video,dev
BIN := $(VENV)/bin

.PHONY: setup demo test lint bench soak test-gpu gpu-checks

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	@# For an example's test. With its dependencies, it would replace the headless OpenCV.
	$(BIN)/python -m pip install --quiet --no-deps "trackers>=2.6"
	touch $@

demo: setup
	$(BIN)/multibox demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On your own photos and video: make bench BENCH="my-photos --video clip.mp4"
bench: setup
	$(BIN)/python benchmarks/run_all.py $(BENCH)

# Half an hour of cameras that keep dropping out. It needs ffmpeg and mediamtx, which .ci/run installs.
MINUTES ?= 30
soak: setup
	$(BIN)/python benchmarks/soak.py --minutes $(MINUTES)

test-gpu:
	$(MAKE) setup gpu-checks VENV=.venv-gpu EXTRAS=gpu,train,video,dev PYTHON_GPU=.venv-gpu/bin/python

# The same checks in an environment that you already have: make gpu-checks PYTHON_GPU=python3
PYTHON_GPU ?= $(PYTHON)
gpu-checks:
	$(PYTHON_GPU) -m multibox_tools doctor
	$(PYTHON_GPU) -m pytest -m gpu --require-gpu
	$(PYTHON_GPU) benchmarks/gpu.py

.NOTPARALLEL:
