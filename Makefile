PYTHON ?= python3.15
BIN := $(CURDIR)/.env/bin

# `make test DETECTRON2=FOLDER` tests against that checkout of Detectron2, which need not be compiled.
ifdef DETECTRON2
test: export PYTHONPATH := $(abspath $(DETECTRON2))
endif

# httpcore2 2.19 overflows on a timeout of weeks when a connection is slow to open. A day is as patient.
ifdef HF_HUB_ETAG_TIMEOUT
export HF_HUB_ETAG_TIMEOUT := $(shell echo $$(($(HF_HUB_ETAG_TIMEOUT) < 86400 ? $(HF_HUB_ETAG_TIMEOUT) : 86400)))
endif

.PHONY: demo test env
demo: env
	"$(BIN)/python" -m demo

test: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy"
	OMP_NUM_THREADS=1 "$(BIN)/pytest" -n 2

env: .env/.ready

.env/pyvenv.cfg:
	$(PYTHON) -m venv --clear .env

# A changed requirement is installed into the environment that is there.
.env/.ready: pyproject.toml | .env/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --editable ".[selective-search,heic,video,export]" --group dev
	PYTHONPATH= "$(BIN)/python" -m weak_d2.install
	touch $@
