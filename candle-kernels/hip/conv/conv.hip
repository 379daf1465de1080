// Convolutions; one-dimensional ones have a height of 1. CUDA counterpart: conv.cu.
// Dense float ones are `im2col` and a GEMM, or if transposed a GEMM and `col2im`.
// The rest, grouped ones among them, are computed directly.

#include "prelude/index.h"
#include "prelude/vector.h"

// Which input a tap gives to an output. Padding wraps around to a value that is out of range.
DEVICE u32 source(const ConvWindow &window, u32 output, u32 tap) {
  return output * window.stride.value + tap * window.dilation - window.padding;
}

// The same for a transposed convolution, where most taps fall between inputs.
DEVICE u32 transposed_source(const ConvWindow &window, u32 output, u32 tap) {
  u32 spread = output + window.padding - tap * window.dilation;
  if (i32(spread) < 0)
    return ~0u;
  return divmod(spread, window.stride) == 0 ? spread : ~0u;
}

// Calls `visit(tap, input)` for the taps of a transposed convolution that reach an output.
template <class F> DEVICE void for_each_tap(const ConvWindow &window, u32 output, F visit) {
  u32 spread = output + window.padding, phase = divmod(spread, window.stride);
  bool dense = window.dilation == 1;
  u32 step = dense ? window.stride.value : 1;
  ROLLED
  for (u32 tap = dense ? phase : 0; tap < window.taps; tap += step)
    if (u32 input = transposed_source(window, output, tap); input < window.input)
      visit(tap, input);
}

template <Convolve FORM, class T> DEVICE void convolve(const ConvolveArgs &args, u64 block) {
  constexpr u32 C = FORM == Convolve::Wide ? CONV_CHANNELS_PER_THREAD : 1;
  constexpr u32 PIXELS = FORM == Convolve::Transposed ? 1 : CONV_PIXELS_PER_THREAD;
  const ConvWindow &height = args.height, &width = args.width;
  u64 batch = global_thread(block);
  if (batch >= args.count)
    return;
  u32 first_pixel = divmod(batch, args.pixel_sets), pixel_step = args.pixel_sets.value;
  u32 channel = divmod(batch, args.channel_sets) * C;
  u64 plane = batch * args.out_channels + channel, group = divmod(batch, args.groups);

  u32 rows[PIXELS], columns[PIXELS];
  UNROLL
  for (u32 p = 0; p < PIXELS; p++) {
    rows[p] = first_pixel + p * pixel_step;
    columns[p] = divmod(rows[p], width.output);
  }
  const u64 *src_strides = args.src_strides, *weight_strides = args.weight_strides;
  const T *src =
      typed<T>(args.src) + batch * src_strides[0] + group * args.in_channels * src_strides[1];
  const T *weights =
      typed<T>(args.weights) + group * weight_strides[0] + channel * weight_strides[1];

  Wide<T> sums[PIXELS][C] = {};
  // Adds one tap over the group's input channels, given the input pixel of each output pixel.
  auto add_tap = [&](u32 tap_row, u32 tap_column, auto row_of, auto column_of) {
    const T *inputs[PIXELS],
        *tap = weights + tap_row * weight_strides[3] + tap_column * weight_strides[4];
    bool inside[PIXELS];
    UNROLL
    for (u32 p = 0; p < PIXELS; p++) {
      u32 row = row_of(p), column = column_of(p);
      inside[p] = row < height.input && column < width.input;
      inputs[p] = src + (inside[p] ? row * src_strides[2] + column * src_strides[3] : 0);
    }
    ROLLED
    for (u32 i = 0; i < args.in_channels; i++, tap += weight_strides[2]) {
      Wide<T> x[PIXELS];
      UNROLL
      for (u32 p = 0; p < PIXELS; p++) {
        Wide<T> loaded = widen(*inputs[p]);
        x[p] = inside[p] ? loaded : Wide<T>(0);
        inputs[p] += src_strides[1];
      }
      UNROLL
      for (u32 c = 0; c < C; c++) {
        Wide<T> weight = widen(tap[c * weight_strides[1]]);
        UNROLL
        for (u32 p = 0; p < PIXELS; p++)
          sums[p][c] = multiply_add(x[p], weight, sums[p][c]);
      }
    }
  };
  if constexpr (FORM == Convolve::Transposed) {
    for_each_tap(height, rows[0], [&](u32 i, u32 row) {
      for_each_tap(width, columns[0], [&](u32 j, u32 column) {
        add_tap(
            i, j, [&](u32) { return row; }, [&](u32) { return column; });
      });
    });
  } else {
    for (u32 i = 0; i < height.taps; i++)
      ROLLED
    for (u32 j = 0; j < width.taps; j++)
      add_tap(
          i, j, [&](u32 p) { return source(height, rows[p], i); },
          [&](u32 p) { return source(width, columns[p], j); });
  }

  u32 pixels = height.output.value * width.output.value;
  UNROLL
  for (u32 p = 0; p < PIXELS; p++) {
    if (u32 pixel = first_pixel + p * pixel_step; pixel < pixels) {
      UNROLL
      for (u32 c = 0; c < C; c++)
        typed<T>(args.dst)[(plane + c) * pixels + pixel] = narrow<T>(sums[p][c]);
    }
  }
}

// A thread writes one row of taps for a few neighbouring pixels, in a few planes. The pitch is
// padded to suit.
template <Im2col, class T> DEVICE void im2col(const Im2colArgs &args, u64 block) {
  constexpr u32 N = least(CONV_PIXELS_PER_THREAD, VECTOR_SIZE<T>),
                PLANES = IM2COL_PLANES_PER_THREAD;
  const ConvWindow &height = args.height, &width = args.width;
  u64 batch = global_thread(block);
  if (batch >= args.count)
    return;
  u32 pixel = divmod(batch, args.pixel_sets) * N, tap_row = divmod(batch, args.tap_rows);
  u32 first = divmod(batch, args.channel_sets) * PLANES,
      count = least(PLANES, args.channels - first);
  u64 plane_pitch = u64(height.taps * width.taps) * args.pitch;
  T *patches = typed<T>(args.patches) + batch * args.patch_stride + first * plane_pitch +
               u64(tap_row * width.taps) * args.pitch + pixel;
  const u64 *strides = args.image_strides;
  const T *planes = typed<T>(args.image) + batch * strides[0] + first * strides[1];

  u32 rows[N], columns[N];
  UNROLL
  for (u32 p = 0; p < N; p++) {
    rows[p] = args.first_pixel + pixel + p;
    columns[p] = source(width, divmod(rows[p], width.output), 0);
    rows[p] = source(height, rows[p], tap_row);
  }
  ROLLED
  for (u32 tap = 0; tap < width.taps; tap++, patches += args.pitch) {
    T held[PLANES][N];
    auto is_inside = [&](u32 p) {
      return (rows[p] < height.input) & (columns[p] + tap * width.dilation < width.input);
    };
    UNROLL
    for (u32 p = 0; p < N; p++) {
      u64 at = rows[p] * strides[2] + (columns[p] + tap * width.dilation) * strides[3];
      UNROLL
      for (u32 plane = 0; plane < PLANES; plane++)
        held[plane][p] = planes[least(plane, count - 1) * strides[1] + (is_inside(p) ? at : 0)];
    }
    UNROLL
    for (u32 plane = 0; plane < PLANES; plane++) {
      auto vector = Vector<T, N>::of([&](u32 p) { return is_inside(p) ? held[plane][p] : T(0); });
      if (plane < count)
        vector.store(patches + plane * plane_pitch);
    }
  }
}

// Each output gathers what the input pixels gave it. Patches are wide, so it rounds only once.
// A thread finds one pixel's taps, and uses them in several planes.
template <Col2im, class T> DEVICE void col2im(const Im2colArgs &args, u64 block) {
  const ConvWindow &height = args.height, &width = args.width;
  u64 batch = global_thread(block);
  if (batch >= args.count)
    return;
  u32 pixel = divmod(batch, args.pixel_sets), row = pixel, column = divmod(row, width.output);
  u32 first = divmod(batch, args.channel_sets) * COL2IM_PLANES_PER_THREAD;
  u32 count = least(COL2IM_PLANES_PER_THREAD, args.channels - first);
  u64 plane_pitch = u64(height.taps * width.taps) * args.pitch;
  const Wide<T> *patches =
      typed<Wide<T>>(args.patches) + batch * args.patch_stride + first * plane_pitch;
  Wide<T> sums[COL2IM_PLANES_PER_THREAD] = {};
  for_each_tap(height, row, [&](u32 i, u32 input_row) {
    for_each_tap(width, column, [&](u32 j, u32 input_column) {
      u32 at = (i * width.taps + j) * args.pitch + input_row * width.input + input_column;
      UNROLL
      for (u32 p = 0; p < COL2IM_PLANES_PER_THREAD; p++)
        sums[p] += patches[least(p, count - 1) * plane_pitch + at];
    });
  });
  T *dst = typed<T>(args.image) + batch * args.image_strides[0] + pixel;
  UNROLL
  for (u32 p = 0; p < COL2IM_PLANES_PER_THREAD; p++)
    if (p < count)
      dst[(first + p) * args.image_strides[1]] = narrow<T>(sums[p]);
}
