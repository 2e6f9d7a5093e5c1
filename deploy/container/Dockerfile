# The baton command in a container. Build it from the project's root:
#   docker build -f deploy/container/Dockerfile -t baton .
ARG CUDA=13.0.0

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS toolkit

FROM gcc:16-trixie AS build
COPY --from=toolkit /usr/local/cuda/ /usr/local/cuda/
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ pipx \
    && pipx install --global 'cmake==4.4.*'
# nvcc does not accept GCC 16, so the CUDA files get Debian's own compiler.
ENV CUDAHOSTCXX=/usr/bin/g++ CXX=/usr/local/bin/g++
COPY . /source
RUN /source/dev build

# The CUDA runtime is linked in, and the container toolkit mounts the driver.
FROM debian:trixie-slim
COPY --from=build /usr/local/lib64/libstdc++.so.6 /usr/local/lib/
RUN apt-get update \
    && apt-get install -y --no-install-recommends libspdlog1.15 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /run/baton
COPY --from=build /source/build/bin/baton /usr/local/bin/baton
ENV LD_LIBRARY_PATH=/usr/local/lib NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
ENTRYPOINT ["baton"]
