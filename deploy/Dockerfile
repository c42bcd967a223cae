# From the repository's root:
#   docker build -f deploy/Dockerfile -t midas-dialog:0.1.0 .
#   docker build -f deploy/Dockerfile -t midas-dialog:0.1.0-gpu --build-arg EXTRAS=gpu .
# torch's wheels bring their own CUDA libraries, so the GPU image needs no other base, only the host's driver.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG EXTRAS=""
COPY pyproject.toml README.md LICENSE* NOTICE* /src/
COPY proto /src/proto
COPY client /src/client
COPY server /src/server
COPY training /src/training
RUN python -m venv --without-pip /opt/midas
RUN python -m pip --python /opt/midas/bin/python install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
COPY --from=build /opt/midas /opt/midas
# The server refuses this address until it is given TLS and authentication, or MIDAS_INSECURE.
ENV PATH=/opt/midas/bin:$PATH \
    MIDAS_LISTEN=0.0.0.0:50051 \
    MIDAS_METRICS_LISTEN=0.0.0.0:9090 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
EXPOSE 50051 9090
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['MIDAS_METRICS_LISTEN'].rpartition(':')[2]), timeout=5); probe.request('GET', '/readyz'); raise SystemExit(probe.getresponse().status != 200)"]
ENTRYPOINT ["midas"]
CMD ["serve"]
