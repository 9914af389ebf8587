# One image holds both programs. From the repository's root: docker build -f deploy/Dockerfile -t NAME .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/dispatcher \
    && /opt/dispatcher/bin/pip install --no-cache-dir --constraint constraints.txt '.[s3]'

FROM ${BASE}
RUN groupadd --gid 10001 dispatcher \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/dispatcher --create-home dispatcher
COPY --from=build /opt/dispatcher /opt/dispatcher
ENV PATH=/opt/dispatcher/bin:$PATH \
    DISPATCHER_HOME=/var/lib/dispatcher \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 7450 7451
CMD ["dispatcher", "--help"]
