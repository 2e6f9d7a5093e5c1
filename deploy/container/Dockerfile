# The baton command on a CUDA base image. Build it from the project's root:
#   docker build -f deploy/container/Dockerfile -t baton .
ARG CUDA=13.0.0

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
COPY . /source
RUN /source/dev build

# The CUDA runtime is linked in, and the container toolkit mounts the driver.
FROM nvidia/cuda:${CUDA}-base-ubuntu24.04
RUN apt-get update \
    && apt-get install -y --no-install-recommends libspdlog1.12 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /run/baton
COPY --from=build /source/build/bin/baton /usr/local/bin/baton
USER 10001:10001
ENTRYPOINT ["baton"]
