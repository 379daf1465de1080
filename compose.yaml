# Never run: `docker-compose config` accepts this file, and that is all that has been checked.
#
#   export RENDER_GID=$(stat -c %g /dev/kfd)
#   docker compose run --rm candle-rocm candle-rocm doctor
services:
  candle-rocm:
    build: .
    image: candle-rocm
    devices:
      - /dev/kfd
      - /dev/dri
    # A group's name would be looked up in the image, where it has another number than on the host.
    group_add:
      - video
      - ${RENDER_GID:?set it to the group of /dev/kfd, which `stat -c %g /dev/kfd` prints}
    # RCCL needs more than Docker's 64 MiB between GPUs that do not reach each other.
    shm_size: 1gb
    environment:
      - HF_TOKEN
    # Downloaded models, compiled kernels and the tuning file outlive a container.
    volumes:
      - cache:/root/.cache
      - config:/root/.config

volumes:
  cache:
  config:
