# ENV is also a shell variable, so these come from make's command line only.
given = $(if $(filter command line,$(origin $(1))),$(value $(1)),$(2))
quoted = '$(subst ','\'',$(1))'

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: train test test-system install unity lint wheel-check bench reproduce

# A resumed run and a saved config name their own algorithm and game.
self_named = $(if $(call given,ALG)$(call given,ENV),,$(filter --resume% --config%,$(call given,ARGS)))
pair = $(call quoted,$(call given,ALG,mavpg)) $(call quoted,$(call given,ENV,coin))

train: .venv/.core
	$(BIN)/lightning-marl fit $(if $(self_named),,$(pair)) \
		$(if $(call given,SEEDS),--seeds $(call quoted,$(call given,SEEDS))) $(call given,ARGS)

install: .venv/.dev

unity: .venv/.unity

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m 'not system' $(call given,ARGS)

test-system: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m system $(call given,ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	.ci/check-layers

wheel-check: .venv/.dev
	.ci/check-wheel

bench: .venv/.core
	$(BIN)/python -m benchmarks.speed $(call given,ONLY)

reproduce: .venv/.dev
	$(BIN)/python -m benchmarks.reproduce $(call given,ONLY)

.venv/.core: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PIP) --editable .
	touch $@

.venv/.unity: .venv/.core
	$(PIP) --editable '.[unity]'
	$(PIP) --no-deps --ignore-requires-python mlagents-envs
	touch $@

.venv/.dev: .venv/.unity
	$(PIP) --no-warn-conflicts --editable '.[dev,gymnasium,openspiel,pettingzoo,slurm,vmas]'
	touch $@
