# One image for every stage. BASE_IMAGE needs apt, and Python 3.11 or 3.12 with venv and, for
# cuda, its headers.
ARG BASE_IMAGE=python:3.11.14-slim-bookworm
# cuda or cpu. Torch's CUDA build brings its own libraries, so the node needs only the driver.
ARG DEVICE=cuda

FROM ${BASE_IMAGE} AS build
# Debian drops a version when it publishes the next, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ARG DEVICE
# Where pip finds certificates, for a network that has its own.
ARG PIP_CERT
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt PATH=/opt/seqrec/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
# The versions are pinned by PIP_CONSTRAINT. uv is there because it knows where CPU builds are kept.
# hadolint ignore=DL3013
RUN python3 -m venv /opt/seqrec && torch=$(grep '^torch==' constraints.txt) \
    && if [ "$DEVICE" = cuda ]; then pip install "$torch"; \
    elif [ "$DEVICE" != cpu ]; then echo "DEVICE has to be cuda or cpu." >&2; exit 2; \
    elif [ -d /wheels ]; then pip install --no-deps --no-index --find-links /wheels "$torch+cpu"; \
    else pip install --target /uv 'uv==0.9.*' && /uv/bin/uv pip install --python /opt/seqrec \
        --no-cache --no-deps --compile-bytecode --torch-backend cpu "$torch"; fi
# The dependencies alone, so that a change to the code leaves this layer cached.
COPY pyproject.toml LICENSE ./
# hadolint ignore=DL3013
RUN mkdir -p trainer/seqrec pipelines && touch README.md pipelines/seqrec.yaml \
    && echo '__version__ = "0"' > trainer/seqrec/version.py \
    && systems=live,delta,iceberg,databases,gcs,azure,mlflow,shards,ray \
    && pip install ".[rerank,text,translate,tune,kubernetes,tensorboard,$systems,fbgemm-$DEVICE]" \
    && pip install --no-deps torchrec \
    && pip uninstall --yes seqrec
COPY README.md ./
COPY pipelines/seqrec.yaml pipelines/
COPY trainer trainer
RUN pip wheel --no-deps --wheel-dir /wheel . && pip install --no-deps --prefix /package /wheel/*.whl
# The CPU kernels are compiled into the package now, so that they need no compiler later.
RUN PYTHONPATH=$(echo /package/lib/python3*/site-packages) python -m seqrec.nn.kernels.cpu.library

FROM ${BASE_IMAGE}
ARG DEVICE
# LightGBM links to the system's OpenMP, and Triton compiles its launcher when it first runs.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 \
    && if [ "$DEVICE" = cuda ]; then apt-get install --yes --no-install-recommends gcc libc6-dev; fi \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-log-init seqrec
COPY --from=build /opt/seqrec /opt/seqrec
COPY --from=build /package /opt/seqrec
# Everything that is written goes under /tmp, so the root file system can be read-only.
ENV PATH=/opt/seqrec/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /tmp
USER 65532:65532
ENTRYPOINT ["seqrec"]
