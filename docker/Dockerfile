# From the project's root: docker build --file docker/Dockerfile --tag streamfold .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml setup.py constraints.txt README.md LICENSE ./
COPY streamfold streamfold
COPY app app
COPY agents agents
COPY tables tables
RUN python -m venv /opt/streamfold \
    && /opt/streamfold/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /data --create-home streamfold
COPY --from=build /opt/streamfold /opt/streamfold
COPY docker/produce.py /opt/streamfold/produce.py
# The kernels are compiled for the processor that runs them, so they are cached in the volume and not in the image.
ENV PATH=/opt/streamfold/bin:$PATH \
    NUMBA_CACHE_DIR=/data/kernels \
    STREAMFOLD_STATE_DIR=/data/state
USER 10001:10001
WORKDIR /data
VOLUME /data
ENTRYPOINT ["streamfold"]
CMD ["worker"]
