PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PIP_INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
TORCH_BUILD := $(BIN)/python -W ignore -c 'import torch; print("cuda" if torch.version.cuda else "cpu")'
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --dist worksteal

IMAGE ?= seqrec:latest
STORE ?= s3://seqrec
MODEL ?= hstu
DEVICE ?= cuda
NAMESPACE ?= kubeflow
PIPELINE ?= pipelines/seqrec.yaml
PARTS ?= overlays/kubeflow monitoring
# The first that works: a docker without its daemon does not.
BUILDER ?= $(shell for tool in docker podman buildah; do $$tool info >/dev/null 2>&1 && echo $$tool && break; done)

.PHONY: setup run test test-integration test-cluster test-gpu lint bench image push deploy pipeline

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) torch
	$(PIP_INSTALL) --editable ".[all,fbgemm-$$($(TORCH_BUILD))]"
	[ "$$(uname)" != Linux ] || $(PIP_INSTALL) --no-deps torchrec
	touch $@

run: setup
	$(BIN)/seqrec run

test: setup
	$(PYTEST) --numprocesses auto --maxprocesses 4

test-integration: setup
	tests/integration/install-services
	$(PYTEST) -m 'integration$(if $(QUICK), and not lengthy)' --numprocesses 2
	SEQREC_TEST_S3=seaweedfs $(PYTEST) -m integration \
		$(if $(QUICK),tests/store/test_store.py,tests/store tests/integration/test_s3.py)

test-cluster: setup
	tests/cluster/run

test-gpu: setup
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit( \
		f"make test-gpu needs a GPU, and torch {torch.__version__} sees none.")'
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/gpu.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

bench: setup
	$(BIN)/python benchmarks/release.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/compiled.py
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/partitions.py
	$(BIN)/python benchmarks/shards.py
	$(BIN)/python benchmarks/ratings.py
	$(BIN)/python benchmarks/reranking.py
	$(BIN)/python benchmarks/translation.py
	$(BIN)/python benchmarks/elastic.py
	$(BIN)/python benchmarks/ranker.py
	$(BIN)/python benchmarks/index.py
	$(BIN)/python benchmarks/text.py
	$(BIN)/python benchmarks/live.py
	$(BIN)/python benchmarks/replay.py
	$(BIN)/python benchmarks/nights.py
	$(BIN)/python benchmarks/spoilt_days.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/retention.py

image:
	$(if $(BUILDER),,$(error Building needs docker, podman or buildah))
	$(BUILDER) build --tag '$(IMAGE)' --build-arg DEVICE=$(DEVICE) \
		$(if $(BASE_IMAGE),--build-arg 'BASE_IMAGE=$(BASE_IMAGE)') $(BUILD_FLAGS) .

push: image
	$(BUILDER) push $(PUSH_FLAGS) '$(IMAGE)'

deploy:
	MODEL='$(MODEL)' manifests/deploy '$(NAMESPACE)' '$(IMAGE)' '$(STORE)' $(PARTS)

pipeline: setup
	$(BIN)/python pipelines/seqrec.py --image '$(IMAGE)' --store '$(STORE)' --output '$(PIPELINE)'
