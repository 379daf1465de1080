// The gradients of a convolution's weights, and of max pooling. The CUDA backend has no
// counterparts: it takes the first for a convolution whose kernel is as large as the image.

#define WAVES_PER_SIMD 2
#include "matmul/block_gemm.h"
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

// Stages LINES feature maps, or as many taps of the image's channels. A thread takes one position
// of each slice, so that a wave reads neighbouring pixels.
template <class T, u32 LINES, bool IS_IMAGE> struct PixelStager {
  static constexpr u32 PERIOD = 1, N = VECTOR_SIZE<T>;
  static constexpr u32 STEP = BLOCK / SLICE<T>, COUNT = LINES / STEP;
  // Where a line starts in an image, and how far its tap is from the window's corner.
  struct alignas(8) Line {
    u32 offset;
    u16 down, across;
  };

  const ConvBackwardArgs &args;
  const T *data;
  const Line *lines;
  u32 first, end;
  u32 wanted = 0;
  Bits<T> held[COUNT] = {};

  DEVICE void fetch(u32 slice) {
    u32 own = first + slice * SLICE<T> + thread_index() % SLICE<T>;
    Position at(args, least(own, end - 1));
    u32 start = IS_IMAGE ? at.row * args.width.input + at.column : at.pixel;
    start += at.image * args.image_strides[IS_IMAGE];
    wanted = 0;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      Line line = lines[computed_here(thread_index() / SLICE<T>) + i * STEP];
      bool is_inside = !IS_IMAGE || (at.row + line.down < args.height.input) &
                                        (at.column + line.across < args.width.input);
      held[i] = bit_cast<Bits<T>>(data[is_inside ? start + line.offset : 0]);
      wanted |= is_inside << i;
    }
    wanted = own < end ? wanted : 0;
  }

  DEVICE void place(Slice<T, LINES> &to, u32, u32) const {
    u32 k = thread_index() % SLICE<T>;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      auto *vector = &to.at(thread_index() / SLICE<T>, k / N, i * STEP);
      reinterpret_cast<Bits<T> *>(vector)[k % N] = wanted >> i & 1 ? held[i] : 0;
    }
  }
};

// An implicit GEMM of feature maps by taps, over one split of the positions.
template <ConvBackward MAPS, class T>
DEVICE void conv_backward(const ConvBackwardArgs &args, u32 block) {
  constexpr u32 ROWS = 64 << u32(MAPS), COLUMNS = CONV_BACKWARD_TAPS;
  using Product = BlockGemm<T, ROWS, COLUMNS>;
  using Maps = PixelStager<T, ROWS, false>;
  using Taps = PixelStager<T, COLUMNS, true>;
  SHARED typename Product::Shared shared;
  SHARED typename Maps::Line maps[ROWS];
  SHARED typename Taps::Line taps[COLUMNS];

  u32 first_tap = divmod(block, args.tap_tiles) * COLUMNS;
  u32 first_map = divmod(block, args.map_tiles) * ROWS, group = divmod(block, args.groups);
  u32 rows = least(ROWS, args.maps - first_map), columns = least(COLUMNS, args.taps - first_tap);
  first_map += group * args.maps;
  if (u32 line = thread_index(); line < COLUMNS) {
    u32 channel = first_tap + least(line, columns - 1);
    u32 across = divmod(channel, args.kernel[1]) * args.width.dilation;
    u32 down = divmod(channel, args.kernel[0]) * args.height.dilation;
    u32 row = (group * args.channels + channel) * args.height.input + down;
    taps[line] = {row * args.width.input + across, u16(down), u16(across)};
    if (line < ROWS)
      maps[line].offset = (first_map + least(line, rows - 1)) * args.pixels.value;
  }
  barrier();

  u32 first = block * args.positions_per_split;
  u32 end = least(first + args.positions_per_split, args.positions);
  Product product;
  product.run(shared, Maps{args, typed<T>(args.features), maps, first, end},
              Taps{args, typed<T>(args.image), taps, first, end},
              (end - first + SLICE<T> - 1) / SLICE<T>);

  u32 column = Product::quad_column(), count = columns - least(column, columns);
  f32 *to = typed<f32>(args.dst) + first_tap + column +
            (u64(block) * args.groups.value * args.maps + first_map) * args.taps;
  product.for_each_quads(shared.sums, rows, [&](u32 first_row, const auto &sums) {
    UNROLL
    for (u32 i = 0; i < Product::ROWS_AT_ONCE; i++)
      if (u32 row = first_row + i * Product::ROW_STEP; row < rows)
        store_quad(to + u64(row) * args.taps, count, [&](u32 j) { return sums[i * QUAD + j]; });
  });
}

// For groups too small to fill a tile. A block takes some taps of one row of one kernel.
template <ConvBackwardDirect, class T>
DEVICE void conv_backward_direct(const ConvBackwardArgs &args, u32 block) {
  constexpr u32 TAPS = CONV_BACKWARD_DIRECT_TAPS;
  u32 line = divmod(block, args.tap_tiles), map = divmod(block, args.map_tiles);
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
  Wide<T> *to = typed<Wide<T>>(args.dst) + line * args.kernel[1].value + first_tap +
                (u64(block) * args.groups.value * args.maps + map) * args.taps;
  UNROLL
  for (u32 i = 0; i < TAPS; i++)
    if (thread_index() == i && i < count)
      to[i] = sums[i];
}

// A thread takes a pixel of the image, and the windows in which it is the first of the largest.
template <MaxPoolBackward, class T>
DEVICE void max_pool_backward(const PoolBackwardArgs &args, u64 block) {
  const ConvWindow &height = args.height, &width = args.width;
  u64 plane = global_thread(block);
  u32 pixel = divmod(plane, args.pixels), row = pixel, column = divmod(row, args.columns);
  if (plane >= args.planes)
    return;
  const T *image = typed<T>(args.image) + plane * args.pixels.value;
  f32 own = widen(image[pixel]), sum = 0;
  auto is_level = [&](T other) { return (widen(other) == own) | ((own != own) & (widen(other) != widen(other))); };
  // The first window that has the position, and the one after the last.
  auto windows = [](const ConvWindow &along, u32 at) {
    u32 begin = at + along.stride.value - least(along.taps, at + along.stride.value);
    divmod(begin, along.stride), divmod(at, along.stride);
    return Array<u32, 2>{begin, least(at + 1, along.output.value)};
  };
  Array<u32, 2> down = windows(height, row), across = windows(width, column);
  for (u32 i = down[0]; i < down[1]; i++) {
    for (u32 j = across[0]; j < across[1]; j++) {
      u64 window = (plane * height.output.value + i) * width.output.value + j;
      bool wins = is_level(typed<T>(args.pooled)[window]);
      u32 left = j * width.stride.value;
      for (u32 y = i * height.stride.value; wins && y <= row; y++)
        for (u32 x = left; x < (y < row ? left + width.taps : column); x++)
          wins &= !is_level(image[y * width.input + x]);
      if (wins)
        sum += widen(typed<T>(args.gradients)[window]);
    }
  }
  typed<T>(args.dst)[plane * args.pixels.value + pixel] = narrow<T>(sum);
}
