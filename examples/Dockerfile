# Adds Weft to an image of Ubuntu 22.04, Debian 12 or later that has CUDA, NCCL and AWS's EFA
# installer.
#   docker build --build-arg BASE=your-image -f examples/Dockerfile .
ARG BASE
FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ make autoconf automake \
    libhwloc-dev libfmt-dev libexpected-dev libcli11-dev nlohmann-json3-dev libsqlite3-dev \
    libncurses-dev
COPY . /weft
WORKDIR /weft/build/install
RUN autoreconf --install ../.. && \
    ../../configure --prefix=/opt/weft --with-libfabric=/opt/amazon/efa --with-nvtx && \
    make -j"$(nproc)" install-strip

FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends libhwloc15 libsqlite3-0 \
    libncurses6 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/weft /opt/weft
ENV PATH=/opt/weft/bin:$PATH LD_LIBRARY_PATH=/opt/weft/lib:/opt/amazon/efa/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    NCCL_NET_PLUGIN=weft NCCL_NET=Weft
