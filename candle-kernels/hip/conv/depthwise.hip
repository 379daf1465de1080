// Convolution with one input channel to a group. It has no CUDA counterpart, as that backend runs
// each group on its own.
//
// A block puts the same tile of a few planes in shared memory, as f32 and with its padding. A
// thread then sums DEPTHWISE_ROWS outputs of one column, so each value that it reads serves many.

#include "conv/output.h"
#include "prelude/sized_shared.h"

struct DepthwiseTile {
  const DepthwiseArgs &args;
  u32 rest;
  u32 first_column = divmod(rest, args.column_tiles) * args.columns.value;
  u32 first_row = divmod(rest, args.row_tiles) * args.strips.value * DEPTHWISE_ROWS;
  u32 first_plane = rest * args.planes;

  // Past the last plane it gives that one.
  DEVICE u32 channel_of(u32 plane, u32 &image) const {
    image = least(first_plane + plane, args.total_planes - 1);
    return divmod(image, args.channels);
  }

  DEVICE f32 *weights() const { return shared_at<f32>(0); }
  DEVICE f32 *inputs(u32 plane) const {
    return weights() + args.planes * args.taps.value + plane * args.plane_pitch;
  }

  template <class T> DEVICE void stage() const {
    const ConvWindow &height = args.height, &width = args.width;
    const u32 *strides = args.src_strides;
    ROLLED
    for (u32 i = thread_index(); i < args.planes * args.taps.value; i += BLOCK) {
      u32 plane = i, tap = divmod(plane, args.taps), image;
      weights()[i] =
          widen(typed<T>(args.weights)[channel_of(plane, image) * args.taps.value + tap]);
    }
    ROLLED
    for (u32 i = thread_index(); i < args.staged_strips_in_all; i += BLOCK) {
      u32 plane = i, column = divmod(plane, args.staged_columns);
      u32 row = divmod(plane, args.staged_strips) * DEPTHWISE_ROWS, image;
      u32 channel = channel_of(plane, image);
      divmod(channel, args.multiplier);
      f32 *to = inputs(plane) + row * args.staged_columns.value + column;
      column += first_column * width.stride.value - width.padding;
      row += first_row * height.stride.value - height.padding;
      u32 start = image * strides[0] + channel * strides[1] + column * strides[3];
      auto is_inside = [&](u32 j) { return (row + j < height.input) & (column < width.input); };
      T held[DEPTHWISE_ROWS];
      UNROLL
      for (u32 j = 0; j < DEPTHWISE_ROWS; j++)
        held[j] = typed<T>(args.src)[is_inside(j) ? start + (row + j) * strides[2] : 0];
      UNROLL
      for (u32 j = 0; j < DEPTHWISE_ROWS; j++)
        to[j * args.staged_columns.value] = is_inside(j) ? widen(held[j]) : 0;
    }
  }

  template <u32 TAPS, u32 STRIDE>
  DEVICE Values<DEPTHWISE_ROWS> sum(const f32 *inputs, const f32 *weights) const {
    Values<DEPTHWISE_ROWS> sums = {};
    ROLLED
    for (u32 left = args.width.taps; left > 0; left--, weights++, inputs += args.width.dilation) {
      Values<(DEPTHWISE_ROWS - 1) * STRIDE + TAPS> x;
      update(x, [&](u32 i) { return inputs[i * args.staged_columns.value]; });
      UNROLL
      for (u32 tap = 0; tap < TAPS; tap++) {
        f32 weight = weights[tap * args.width.taps];
        update(sums, [&](u32 i) { return fma(x[i * STRIDE + tap], weight, sums[i]); });
      }
    }
    return sums;
  }

  template <u32 TAPS> DEVICE auto sum(const f32 *inputs, const f32 *weights) const {
    return args.height.stride.value == 1 ? sum<TAPS, 1>(inputs, weights)
                                         : sum<TAPS, 2>(inputs, weights);
  }
};

template <Depthwise, class T> DEVICE void depthwise(const DepthwiseArgs &args, u32 block) {
  const ConvWindow &height = args.height, &width = args.width;
  const ConvOutput &output = args.output;
  DepthwiseTile tile{args, block};
  tile.stage<T>();
  barrier();

  u32 plane = thread_index(), column = divmod(plane, args.columns);
  u32 row = divmod(plane, args.strips) * DEPTHWISE_ROWS;
  const f32 *weights = tile.weights() + plane * args.taps.value;
  const f32 *inputs = tile.inputs(plane) + row * height.stride.value * args.staged_columns.value +
                      column * width.stride.value;
  row += tile.first_row, column += tile.first_column;
  if (plane >= least(args.planes, args.total_planes - tile.first_plane) ||
      row >= height.output.value || column >= width.output.value)
    return;
  auto sums = height.taps == 3   ? tile.sum<3>(inputs, weights)
              : height.taps == 5 ? tile.sum<5>(inputs, weights)
                                 : tile.sum<7>(inputs, weights);

  u32 image, channel = tile.channel_of(plane, image);
  auto pixel = [&](u32 i) {
    return least(row + i, height.output.value - 1) * width.output.value + column;
  };
  Values<DEPTHWISE_ROWS> others = {};
  const u32 *strides = output.other_strides;
  if (const T *other = typed<T>(output.other))
    update(others, [&](u32 i) {
      return widen(other[image * strides[0] + channel * strides[1] + pixel(i) * strides[2]]);
    });
  auto results = run_epilogue<T, DEPTHWISE_ROWS>(
      output, sums, [&](u32 step, u32) { return terms_of(output.channel_steps[step], channel); },
      [&](u32 i) { return others[i]; });
  T *dst = typed<T>(output.dst) + (tile.first_plane + plane) * output.pixels;
  UNROLL
  for (u32 i = 0; i < DEPTHWISE_ROWS; i++)
    if (row + i < height.output.value)
      dst[pixel(i)] = narrow<T>(results[i]);
}
