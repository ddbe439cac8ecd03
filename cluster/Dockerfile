# One image for the head, CPU workers and GPU workers. From the repository's root:
#   docker build --platform linux/amd64 -f cluster/Dockerfile -t REGISTRY/lsam:ray2.61.0 .
#
# JAX's wheels bring their own CUDA libraries, so the base is Ray's CPU image and a node needs only a driver.
# Before changing Python, check that the JAX that constraints.txt pins for it has a CUDA 13 plugin.
FROM rayproject/ray:2.61.0-py314-cpu

USER root
# LightGBM's wheel needs the system's OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
# Ray's own user, by number so that Kubernetes can check runAsNonRoot.
USER 1000

# constraints.txt pins JAX's plugin, and CUDA's libraries at the version that driver 580 supports.
# The VM autoscaler needs boto3, and the base image's may not suit the urllib3 pinned here.
# Uncompiled bytecode would add seconds to the start of every worker. uv would skip the base image's packages,
# so compileall does the work, and it may fail on files that are not meant to be imported.
COPY --chown=1000:100 pyproject.toml constraints.txt /tmp/source/
RUN cd /tmp/source \
    && pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --system --no-cache --constraint constraints.txt \
        --requirements pyproject.toml --extra cuda boto3 \
    && { python -m compileall -qq -j 0 "$(python -c 'import site; print(site.getsitepackages()[0])')" || true; }

COPY --chown=1000:100 README.md LICENSE /tmp/source/
COPY --chown=1000:100 lsam /tmp/source/lsam
COPY --chown=1000:100 ray_jobs /tmp/source/ray_jobs
RUN uv pip install --system --no-cache --no-deps --compile-bytecode /tmp/source \
    && rm -rf /tmp/source \
    && python -c "import boto3, optax, jax_cuda13_plugin, lightgbm, ray.tune" \
    && lsam --help

COPY --chown=1000:100 cluster/studies /opt/lsam/studies

# A worker takes these from its node, not from the driver. The last hides the GPUs from tasks that reserve none.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1
