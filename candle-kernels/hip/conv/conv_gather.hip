// Convolution as an implicit GEMM, for any window: each tap's pixels are gathered from the image on
// their way to shared memory. The CUDA backend has no counterpart: it writes them out with im2col.

#define WAVES_PER_SIMD 2
#include "conv/implicit_tile.h"

// A thread takes one pixel. The depth runs through the channels of one tap, and then of the next.
// It keeps its place from fetch to fetch, so two copies of it could not take turns.
template <class T, u32 ROWS> struct GatherStager {
  static_assert(CONV_TILE_PIXELS == BLOCK);
  static constexpr u32 PERIOD = 1, N = VECTOR_SIZE<T>;
  const ImplicitTile<T, ROWS> &tile;
  Pixel pixel = tile.pixel(thread_index());
  // Of the next vector to fetch, and the first channel of the next to place.
  u32 channel = 0, tap_row = 0, tap_column = 0, placed_channel = 0;
  bool is_inside[SLICE_VECTORS] = {};
  Bits<T> held[SLICE_VECTORS][N] = {};

  DEVICE void fetch(u32 slice) {
    const ImplicitConvArgs &args = tile.args;
    const Phase &down = tile.phases.down, &across = tile.phases.across;
    UNROLL
    for (u32 v = 0; v < SLICE_VECTORS; v++) {
      u32 row = pixel.row * down.stride + down.first_input + tap_row * args.height.dilation;
      u32 column =
          pixel.column * across.stride + across.first_input + tap_column * args.width.dilation;
      is_inside[v] = (row < args.height.input) & (column < args.width.input) &
                     (slice * SLICE_VECTORS + v < tile.depth_vectors());
      tile.load(held[v], channel, is_inside[v] ? tile.input_bytes(pixel.image, row, column) : 0);
      bool ends_tap = (channel += N) >= args.in_channels;
      bool ends_row = (tap_column += ends_tap) == across.taps;
      channel = ends_tap ? 0 : channel, tap_column = ends_row ? 0 : tap_column;
      tap_row += ends_row;
    }
  }

  DEVICE void place(Slice<T, BLOCK> &to, u32, u32) {
    UNROLL
    for (u32 v = 0; v < SLICE_VECTORS; v++) {
      auto vector = DepthVector<T>::of([&](u32 i) { return bit_cast<T>(held[v][i]); });
      to.at(thread_index(), v, 0) =
          zero_unless(is_inside[v], tile.real_channels(placed_channel, vector));
      placed_channel = placed_channel + N < tile.args.in_channels ? placed_channel + N : 0;
    }
  }
};

template <ConvTile CHANNELS, class T>
DEVICE void conv_gather(const ImplicitConvArgs &args, u32 block) {
  for_each_tile<T, 32 << u32(CHANNELS)>(args, block, [](auto tile) {
    implicit_gemm(tile, GatherStager<T, decltype(tile)::ROWS>{tile});
  });
}
