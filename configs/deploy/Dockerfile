# From the root of the source tree: docker build -f configs/deploy/Dockerfile -t caravan .
# Both images must be of one distribution. See docs/operating.md for GPUs.

ARG BUILD_IMAGE=debian:12-slim
ARG RUN_IMAGE=debian:12-slim

FROM $BUILD_IMAGE AS build
COPY . /src
RUN /src/scripts/package -DCARAVAN_CUDA_ARCHITECTURES=all

FROM $RUN_IMAGE
COPY --from=build /src/build/release/caravan_*.deb /tmp/
# These images leave out what packages put in /usr/share/doc, where the licence notices are.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      -o 'Dpkg::Options::=--path-include=/usr/share/doc/caravan/*' /tmp/caravan_*.deb \
 && rm -r /tmp/caravan_*.deb /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home caravan \
 && install -d -o caravan -g caravan /var/cache/caravan
USER 10001:10001
ENV HF_HOME=/var/cache/caravan
EXPOSE 7400 8080
ENTRYPOINT ["caravan"]
