FROM rocm/dev-ubuntu-24.04:7.2.4-complete

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends build-essential ca-certificates git rustup \
    && rm -rf /var/lib/apt/lists/* \
    && rustup toolchain install stable --profile minimal \
    && rustup default stable

# A build sees no GPU. Any target that is not named here compiles again in each new container.
ARG CANDLE_ROCM_ARCH=gfx90a,gfx942,gfx950,gfx1030,gfx1100,gfx1101,gfx1151,gfx1200,gfx1201
ENV CANDLE_ROCM_ARCH=$CANDLE_ROCM_ARCH

WORKDIR /candle-rocm
COPY . .
RUN cargo install --locked --path candle-rocm --root /usr/local && rm -rf target

CMD ["candle-rocm", "doctor"]
