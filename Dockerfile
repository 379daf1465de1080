FROM rocm/dev-ubuntu-24.04:7.2.4-complete

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential ca-certificates git rustup \
    && rm -rf /var/lib/apt/lists/* \
    && rustup toolchain install stable --profile minimal \
    && rustup default stable

# A build sees no GPU. With no target named, the kernels are compiled for one of each family.
ARG CANDLE_ROCM_ARCH
ENV CANDLE_ROCM_ARCH=$CANDLE_ROCM_ARCH

WORKDIR /candle-rocm
COPY . .
RUN cargo install --locked --path candle-rocm --root /usr/local && rm -rf target

CMD ["candle-rocm", "doctor"]
