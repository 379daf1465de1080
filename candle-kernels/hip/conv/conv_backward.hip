// The gradient of a convolution's weights. The CUDA backend has no counterpart: it takes that for a
// convolution whose kernel is as large as the image.

#define WAVES_PER_SIMD 2
#include "matmul/stagers.h"
#include "prelude/index.h"

// One of the output pixels of all the images, which the gradient of a weight adds up.
struct Position {
  u32 image, pixel;
  // Of its window in the image. They wrap around in the padding.
  u32 row, column;

  DEVICE Position(const ConvBackwardArgs &args, u32 position) : image(position) {
    row = pixel = divmod(image, args.pixels);
    column = divmod(row, args.width.output) * args.width.stride.value - args.width.padding;
    row = row * args.height.stride.value - args.height.padding;
  }
};

// Channels, or feature maps, in runs that a thread takes together. The last run steps back to end
// with the last channel, so that no load needs a condition.
struct Runs {
  static constexpr u32 LENGTH = CONV_BACKWARD_RUN;
  u32 channels;

  DEVICE u32 start(u32 run) const {
    return least(run * LENGTH, channels - least(channels, LENGTH));
  }
  DEVICE u32 step(u32 i) const { return least(i, channels - 1); }
  // Whether this is the first time that the channel comes.
  DEVICE bool is_new(u32 run, u32 i) const {
    return (start(run) + i >= run * LENGTH) & (i < channels);
  }
};

// What a block multiplies. Its columns are runs of the image's channels, each with one tap.
struct WeightsTile {
  const ConvBackwardArgs &args;
  u32 group, first_map_run, first_column_run;
  // Of the positions.
  u32 first, end;

  DEVICE u32 first_map(u32 run) const {
    return group * args.maps + Runs{args.maps}.start(first_map_run + run);
  }
};

// Stages LINES feature maps, or as many columns. A thread takes one position of each slice, so that
// a wave reads neighbouring pixels.
template <class T, u32 LINES, bool IS_IMAGE> struct PixelStager {
  static constexpr u32 PERIOD = 1, N = VECTOR_SIZE<T>, RUN = Runs::LENGTH;
  static constexpr u32 TEAMS = BLOCK / SLICE<T>, COUNT = LINES / RUN / TEAMS;

  const WeightsTile &tile;
  // Where each run starts in an image, and its tap's row and column from the window's corner.
  u32 offsets[COUNT], taps[COUNT], wanted = 0;
  Bits<T> held[COUNT][RUN];

  DEVICE PixelStager(const WeightsTile &tile) : tile(tile) {
    const ConvBackwardArgs &args = tile.args;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      u32 run = thread_index() / SLICE<T> + i * TEAMS;
      if constexpr (IS_IMAGE) {
        run += tile.first_column_run;
        u32 across = divmod(run, args.kernel[1]) * args.width.dilation;
        u32 down = divmod(run, args.kernel[0]) * args.height.dilation;
        u32 channel = tile.group * args.channels + Runs{args.channels}.start(run);
        offsets[i] = (channel * args.height.input + down) * args.width.input + across;
        taps[i] = down << 16 | across;
      } else {
        offsets[i] = tile.first_map(run) * args.pixels.value;
      }
    }
  }

  DEVICE void fetch(u32 slice) {
    const ConvBackwardArgs &args = tile.args;
    u32 own = tile.first + slice * SLICE<T> + thread_index() % SLICE<T>;
    Position at(args, least(own, tile.end - 1));
    u32 start = IS_IMAGE ? at.row * args.width.input + at.column : at.pixel;
    start += at.image * args.image_strides[IS_IMAGE];
    u32 plane = IS_IMAGE ? args.height.input * args.width.input : args.pixels.value;
    Runs runs{IS_IMAGE ? args.channels : args.maps};
    wanted = 0;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      bool is_inside = !IS_IMAGE || (at.row + (taps[i] >> 16) < args.height.input) &
                                        (at.column + (taps[i] & 0xffff) < args.width.input);
      u32 offset = is_inside ? start + offsets[i] : 0;
      wanted |= (is_inside & (own < tile.end)) << i;
      UNROLL
      for (u32 j = 0; j < RUN; j++)
        held[i][j] =
            typed<Bits<T>>(IS_IMAGE ? args.image : args.features)[offset + runs.step(j) * plane];
    }
  }

  DEVICE void place(Slice<T, LINES> &to, u32, u32) const {
    u32 k = thread_index() % SLICE<T>, first = thread_index() / SLICE<T> * RUN;
    UNROLL
    for (u32 both = 0; both < COUNT * RUN; both++) {
      u32 i = both / RUN, j = both % RUN;
      auto *vector = &to.at(first + j, k / N, i * TEAMS * RUN);
      reinterpret_cast<Bits<T> *>(vector)[k % N] = wanted >> i & 1 ? held[i][j] : 0;
    }
  }
};

// Stages feature maps that are made of whole, aligned vectors.
template <class T, u32 LINES> struct MapStager : LineShares<LINES> {
  using Shares = LineShares<LINES>;
  static constexpr u32 PERIOD = 1, N = VECTOR_SIZE<T>;
  const WeightsTile &tile;
  u32 offsets[Shares::COUNT];
  DepthVector<T> held[Shares::COUNT];

  DEVICE MapStager(const WeightsTile &tile) : tile(tile) {
    UNROLL
    for (u32 i = 0; i < Shares::COUNT; i++) {
      u32 step = Runs{tile.args.maps}.step(Shares::line(i) % Runs::LENGTH);
      offsets[i] = (tile.first_map(Shares::line(i) / Runs::LENGTH) + step) * tile.args.pixels.value;
    }
  }

  DEVICE u32 position(u32 slice) const {
    return tile.first + slice * SLICE<T> + Shares::vector() * N;
  }

  DEVICE void fetch(u32 slice) {
    u32 image = least(position(slice), tile.end - N), start = divmod(image, tile.args.pixels);
    start += image * tile.args.image_strides[0];
    UNROLL
    for (u32 i = 0; i < Shares::COUNT; i++)
      held[i] = DepthVector<T>::load(typed<T>(tile.args.features) + (start + offsets[i]));
  }

  DEVICE void place(Slice<T, LINES> &to, u32 slice, u32) const {
    Shares::place_each(to, [&](u32 i) { return zero_unless(position(slice) < tile.end, held[i]); });
  }
};

// An implicit GEMM of feature maps by columns, over one split of the positions.
template <ConvBackward FORM, class T>
DEVICE void conv_backward(const ConvBackwardArgs &args, u32 block) {
  constexpr u32 ROWS = 64 << u32(FORM) % 2, COLUMNS = CONV_BACKWARD_COLUMNS, RUN = Runs::LENGTH;
  static_assert(RUN == QUAD);
  using Product = BlockGemm<T, ROWS, COLUMNS>;
  using Maps = Choose<u32(FORM) / 2, PixelStager<T, ROWS, false>, MapStager<T, ROWS>>;
  SHARED typename Product::Shared shared;

  WeightsTile tile{args};
  tile.first_column_run = divmod(block, args.column_tiles) * (COLUMNS / RUN);
  tile.first_map_run = divmod(block, args.map_tiles) * (ROWS / RUN);
  tile.group = divmod(block, args.groups), tile.first = block * args.positions_per_split;
  tile.end = least(tile.first + args.positions_per_split, args.positions);
  Product product;
  product.run(shared, Maps(tile), PixelStager<T, COLUMNS, true>(tile),
              (tile.end - tile.first + SLICE<T> - 1) / SLICE<T>);

  Runs maps{args.maps}, channels{args.channels};
  u32 run = tile.first_column_run + Product::quad_column() / RUN;
  u32 tap = divmod(run, args.taps), taps = args.taps.value, weights = args.channels * taps;
  f32 *to = typed<f32>(args.dst) + u64(block) * args.groups.value * args.maps * weights +
            channels.start(run) * taps + tap;
  product.for_each_quads(shared.sums, ROWS, [&](u32 first_row, const auto &sums) {
    UNROLL
    for (u32 both = 0; both < Product::ROWS_AT_ONCE * RUN; both++) {
      u32 row = first_row + both / RUN * Product::ROW_STEP, j = both % RUN;
      if (maps.is_new(tile.first_map_run + row / RUN, row % RUN) & channels.is_new(run, j))
        to[(tile.first_map(row / RUN) + row % RUN) * weights + j * taps] = sums[both];
    }
  });
}

// For groups too small to fill a tile. A block takes some taps of one row of one kernel.
template <ConvBackwardDirect, class T>
DEVICE void conv_backward_direct(const ConvBackwardArgs &args, u32 block) {
  constexpr u32 TAPS = CONV_BACKWARD_DIRECT_TAPS;
  u32 line = divmod(block, args.column_tiles), map = divmod(block, args.map_tiles);
  u32 group = divmod(block, args.groups), first_tap = divmod(line, args.row_parts) * TAPS;
  u32 channel = line, down = divmod(channel, args.kernel[0]) * args.height.dilation;
  u32 count = least(TAPS, args.kernel[1].value - first_tap);
  map += group * args.maps, channel += group * args.channels;

  u32 first = block * args.positions_per_split;
  u32 end = least(first + args.positions_per_split, args.positions);
  Array<Wide<T>, TAPS> sums = {};
  ROLLED
  for (u32 position = first + thread_index(); position < end; position += BLOCK) {
    Position at(args, position);
    u32 row = at.row + down, start = at.image * args.image_strides[1] +
                                     (channel * args.height.input + row) * args.width.input;
    Wide<T> feature = widen(typed<T>(
        args.features)[at.image * args.image_strides[0] + map * args.pixels.value + at.pixel]);
    UNROLL
    for (u32 i = 0; i < TAPS; i++) {
      u32 column = at.column + (first_tap + i) * args.width.dilation;
      bool is_inside = (row < args.height.input) & (column < args.width.input) & (i < count);
      Wide<T> pixel = widen(typed<T>(args.image)[is_inside ? start + column : 0]);
      sums[i] = fma(feature, is_inside ? pixel : 0, sums[i]);
    }
  }
  sums = reduce_along<BLOCK>(sums, BLOCK, Each<Plus>());
  Wide<T> *to =
      typed<Wide<T>>(args.dst) + line * args.kernel[1].value + first_tap +
      (u64(block) * args.groups.value * args.maps + map) * args.channels * args.taps.value;
  UNROLL
  for (u32 i = 0; i < TAPS; i++)
    if (thread_index() == i && i < count)
      to[i] = sums[i];
}
