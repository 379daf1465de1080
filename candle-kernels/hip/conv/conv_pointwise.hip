// Convolution with one tap and a stride of 1, as a GEMM of the image as it lies. Its tiles run on
// through the batch. The CUDA backend has no counterpart: it copies the image with im2col.

#define WAVES_PER_SIMD 2
#include "conv/implicit_tile.h"

template <ConvTile CHANNELS, class T>
DEVICE void conv_pointwise(const ImplicitConvArgs &args, u32 block) {
  using Stager = TransposingStager<T, CONV_TILE_PIXELS>;
  for_each_tile<T, 32 << u32(CHANNELS)>(args, block, [&](auto tile) {
    auto start = [&](u32 line) {
      Pixel pixel = tile.pixel(least(line, args.strip_pixels - tile.first_pixel - Stager::N));
      return tile.group_input() +
             tile.input_bytes(pixel.image, pixel.row, pixel.column) / sizeof(T);
    };
    implicit_gemm(tile, Stager(start, args.src_strides[1], args.in_channels));
  });
}
