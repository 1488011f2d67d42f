PYTHON ?= python3
CONDA ?= micromamba
WORKERS ?= auto
BIN := .venv/bin
READY := .venv/.ready
WORKFLOW := Snakefile rules
PYTEST := $(BIN)/pytest --numprocesses=$(WORKERS) --maxprocesses=8 --dist=loadfile --no-loadscope-reorder $(ARGS)

.PHONY: demo setup test test-fast test-bounds lint format bench kaldi conda torch lock docs kernels

demo: $(READY)  ## Build chain, discriminative and frame examples from the demo corpus, in results/.
	$(BIN)/egsmith demo

setup: $(READY)  ## Install egsmith and its locked dependencies in .venv/, and compile its kernels.
	$(BIN)/egsmith compile $(ARGS)

$(READY): envs/requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement envs/requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q lib
	touch $@

test: $(READY)  ## Tests that lack Kaldi, PyTorch, SLURM, conda, Chromium or the reference data skip.
	$(PYTEST)

test-fast: $(READY)  ## A few cases of each test that is not marked slow.
	$(PYTEST) -m "not slow" --most-cases=4 -rfE

test-bounds: $(READY)  ## The tests of kernels, with bounds checks on, compiled for the oldest CPU.
	NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR="$(CURDIR)/.numba_cache" $(PYTEST) -m kernels

lint: $(READY) torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check $(WORKFLOW)
	$(BIN)/snakemake --lint --configfile config/demo.yaml

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/snakefmt $(WORKFLOW)

bench: $(READY) kaldi torch  ## Time egsmith against Kaldi. ARGS may name some of the benchmarks.
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(READY)  ## Write the option tables of the manual from the options' declarations.
	$(BIN)/python docs/write_reference.py

kernels: $(READY) torch  ## Record which kernels each product calls. ARGS may name some sections.
	$(BIN)/python tests/helpers/kernel_lists.py $(ARGS)

kaldi: .kaldi/bin/nnet-get-egs  ## Install the reference programs in .kaldi/.

.kaldi/bin/nnet-get-egs:
	$(CONDA) env create --yes --quiet --prefix "$(CURDIR)/.kaldi" --file envs/kaldi.yaml

conda: .conda/condabin/conda  ## Install conda in .conda/, for the test of `--sdm conda`.

.conda/condabin/conda:
	$(CONDA) env create --yes --quiet --prefix "$(CURDIR)/.conda" --file envs/conda.yaml

torch: $(READY)  ## Install the optional extras: PyTorch and Vosk.
	$(BIN)/python -m pip install --quiet --requirement envs/requirements-torch.txt

lock:  ## Resolve pyproject.toml again. It needs uv.
	uv pip compile --universal --python-version 3.11 --no-header --no-annotate --extra dev \
		pyproject.toml --output-file envs/requirements.txt
