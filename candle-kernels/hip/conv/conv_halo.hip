// Convolution of stride 1 as an implicit GEMM. A slice of the channels of a tile's pixels, and of
// the halo around them, goes to shared memory once, and serves all the taps. It has no CUDA
// counterpart.

#define WAVES_PER_SIMD 2
#include "conv/implicit_tile.h"
#include "prelude/sized_shared.h"

// The halo's rows follow one another, each image's with its own padding above and below.
template <class T> struct Halo {
  DepthVector<T> vectors[SLICE_VECTORS][CONV_HALO_PIXELS];
  DEVICE DepthVector<T> &at(u32 pixel, u32 vector) { return vectors[vector][pixel]; }
};

// A thread takes two neighbouring pixels of the halo, which starts on an even column.
template <class T, u32 ROWS> struct HaloStager {
  static_assert(CONV_HALO_PIXELS == 2 * BLOCK);
  static constexpr u32 N = VECTOR_SIZE<T>;
  const ImplicitTile<T, ROWS> &tile;
  u32 first_row = row_of(tile.pixel(0));
  u32 first_column = (tile.first_column + tile.phases.across.first_input) & ~1u;
  u32 bytes = 0;
  bool is_inside = false;
  Vector<T, 2> held[SLICE<T>] = {};

  DEVICE u32 row_of(Pixel pixel) const {
    return pixel.image * tile.args.halo_rows.value + pixel.row;
  }

  // Where the pixel's first tap reads.
  DEVICE u32 place_of(Pixel pixel) const {
    return (row_of(pixel) - first_row) * tile.args.halo_width.value + pixel.column +
           tile.phases.across.first_input - first_column;
  }

  DEVICE void find_own_pixels() {
    const ImplicitConvArgs &args = tile.args;
    u32 image = 2 * thread_index(), column = first_column + divmod(image, args.halo_width);
    image += first_row;
    u32 last =
        row_of(tile.pixel(CONV_TILE_PIXELS - 1)) + args.halo_rows.value - args.strip_rows.value;
    is_inside = image <= last;
    u32 row = divmod(image, args.halo_rows) + tile.phases.down.first_input;
    is_inside &= (row < args.height.input) & (column < args.width.input);
    bytes = is_inside ? tile.input_bytes(image, row, column) : 0;
  }

  DEVICE void fetch(u32 chunk) { tile.load(held, chunk * SLICE<T>, bytes); }

  template <class F> DEVICE void place_each(Halo<T> &to, F vector) const {
    UNROLL
    for (u32 i = 0; i < 2 * SLICE_VECTORS; i++)
      to.at(2 * thread_index() + i % 2, i / 2) = vector(i / 2 * N, i % 2);
  }

  // The padding stays as it is from then on.
  DEVICE void clear(Halo<T> &to) const {
    if (!is_inside)
      place_each(to, [](u32, u32) { return DepthVector<T>{}; });
  }

  DEVICE void place(Halo<T> &to, u32 chunk) const {
    auto vector = [&](u32 first, u32 side) {
      return DepthVector<T>::of([&](u32 j) { return held[first + j][side]; });
    };
    if (is_inside && (chunk + 1) * SLICE<T> <= tile.args.in_channels)
      place_each(to, vector);
    else if (is_inside)
      place_each(to, [&](u32 first, u32 side) {
        return tile.real_channels(chunk * SLICE<T> + first, vector(first, side));
      });
  }
};

// The depth runs through the taps of one slice of channels, and then of the next.
template <class T, u32 ROWS> DEVICE void multiply_with_halo(const ImplicitTile<T, ROWS> &tile) {
  const ImplicitConvArgs &args = tile.args;
  using Tiles = BlockTile<T, ROWS, CONV_TILE_PIXELS>;
  // Were its size known, the compiler would plan for one wave a SIMD on CDNA, and copy the sums.
  union Shared {
    struct {
      Slice<T, ROWS> weights[2];
      Halo<T> halo;
    } staged;
    typename ImplicitTile<T, ROWS>::Result result;
  };
  static_assert(sizeof(Shared) == (2 * ROWS + CONV_HALO_PIXELS) * SLICE_VECTORS * 16);
  Shared &shared = *shared_at<Shared>(0);
  auto weights = tile.weights();
  HaloStager<T, ROWS> pixels{tile};
  pixels.find_own_pixels();
  weights.fetch(0);
  pixels.fetch(0);
  pixels.clear(shared.staged.halo);

  u32 places[Tiles::ACROSS][VectorTile<T>::RIGHT_LINES];
  UNROLL
  for (u32 j = 0; j < Tiles::ACROSS; j++) {
    UNROLL
    for (u32 i = 0; i < VectorTile<T>::RIGHT_LINES; i++)
      places[j][i] = pixels.place_of(
          tile.pixel(Tiles::first_column() + j * TILE + VectorTile<T>::right_line(i)));
  }
  u32 chunk = 0, tap = 0, columns = tile.phases.across.taps, taps = tile.phases.taps();
  u32 columns_left = columns, taps_left = taps, column_step = args.width.dilation;
  u32 row_step = args.height.dilation * args.halo_width.value - (columns - 1) * column_step;
  auto stage_weights = [&](u32 first, u32 i) {
    weights.place(shared.staged.weights[i % 2], first + i, 0);
    barrier_with([&] { weights.fetch(first + i + 1); });
  };
  auto stage_pixels = [&] {
    pixels.place(shared.staged.halo, chunk);
    barrier();
    pixels.fetch(++chunk);
    keep_order();
  };
  auto weights_at = [&](u32 i) {
    return shared.staged.weights[i % 2].template reader<true>(Tiles::first_row());
  };
  auto pixels_at = [&](u32 j, u32 i, u32 vector) {
    return &shared.staged.halo.at(places[j][i] + tap, vector);
  };
  auto next_tap = [&] {
    bool ends_row = --columns_left == 0, ends_chunk = --taps_left == 0;
    tap = ends_chunk ? 0 : tap + (ends_row ? row_step : column_step);
    columns_left = ends_row ? columns : columns_left, taps_left = ends_chunk ? taps : taps_left;
    if (ends_chunk)
      stage_pixels();
  };

  Tiles tiles;
  stage_weights(0, 0);
  stage_pixels();
  ROLLED
  for (u32 first = 0; first * SLICE_VECTORS < tile.depth_vectors(); first += 2) {
    UNROLL
    for (u32 i = 0; i < 2; i++) {
      tiles.multiply_slice_around(weights_at(i), pixels_at, [&] {
        stage_weights(first, i + 1);
        next_tap();
      });
    }
  }
  tile.store(tiles, shared.result);
}

template <ConvHalo CHANNELS, class T>
DEVICE void conv_halo(const ImplicitConvArgs &args, u32 block) {
  constexpr u32 COUNT = CHANNELS == ConvHalo::Channels80 ? 80 : 32 << u32(CHANNELS);
  for_each_tile<T, COUNT>(args, block, [](auto tile) { multiply_with_halo(tile); });
}
