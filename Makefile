# Every target sets up what it needs in $(VENV). To choose the interpreter: make test PYTHON=python3.12
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup

.PHONY: demo test test-ci test-all lint format docs site reproduce bench lock

demo: $(VENV)/.covey
	@run=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/covey train mappo spread --out $$run && \
	$(BIN)/covey watch $$run --episodes 4 --out $$run/replay.gif

test: $(VENV)/.dev
	$(PYTEST) -m "not slow and not ci"

# What CI adds to `make test`: the contracts of every algorithm, and the example of every extension point.
test-ci: $(VENV)/.dev
	$(PYTEST) -m "ci and not slow"

test-all: $(VENV)/.outside
	$(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/.dev
	$(BIN)/python tools/reference_pages.py
	$(BIN)/python benchmarks/results_page.py

# The manual as a site, in build/site. A broken link or anchor fails it.
site: $(VENV)/.dev
	$(BIN)/mkdocs build

reproduce: $(VENV)/.outside
	$(BIN)/python benchmarks/reproduce.py $(FAMILY)

# To race against JaxMARL too: make bench JAXMARL=path/to/its/clone
bench: $(VENV)/.dev
	$(BIN)/python benchmarks/whole_machine.py
	$(BIN)/python benchmarks/python_env_speed.py
	$(BIN)/python benchmarks/speed.py
	for task in smax overcooked spread; do $(BIN)/python benchmarks/peers/race.py $$task $(if $(JAXMARL),--jaxmarl $(JAXMARL)) || exit; done

# Needs uv. VMAS is left out, since it brings PyTorch.
EXTRAS := jaxmarl jumanji onnx openspiel pgx ray tensorboard tune vaults video wandb
lock:
	uv pip compile pyproject.toml $(addprefix --extra=,$(EXTRAS)) --group dev --universal --python-version 3.11 --no-header --no-annotate \
		--quiet --output-file requirements-dev.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Covey needs Python 3.11 or later: set PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

# The demo installs as a user does, with no pins, since a new Python may have no build of a pinned version.
$(VENV)/.covey: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.outside: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --group outside
	@touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt --editable .
	@touch $@ $(VENV)/.covey
