ENV := $(CURDIR)/.env
PYTHON := "$(ENV)/bin/python"
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) .micromamba/bin/micromamba)

# `make test DETECTRON2=FOLDER` tests against that checkout of Detectron2, which need not be compiled.
ifdef DETECTRON2
export PYTHONPATH := $(abspath $(DETECTRON2))
endif

.PHONY: demo test env
demo: env
	$(PYTHON) -m demo

test: env
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest -n 2

env: .env/.ready

.env/.ready: environment.yml pyproject.toml | $(CONDA)
	rm -rf .env
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true $(CONDA) env create --quiet --prefix "$(ENV)" --file environment.yml
	$(PYTHON) -m pip install --quiet --no-deps --no-build-isolation --root-user-action ignore --editable .
	touch $@

.micromamba/bin/micromamba:
	python3 -m venv .micromamba/installer
	.micromamba/installer/bin/pip install --quiet "py-rattler>=0.15,<1"
	.micromamba/installer/bin/python -c "import asyncio, rattler; \
	records = asyncio.run(rattler.solve(['conda-forge'], ['micromamba'], virtual_packages=rattler.VirtualPackage.detect())); \
	asyncio.run(rattler.install(records, '.micromamba', show_progress=False))"
