// The gradient of max pooling, for contiguous planes. It has no CUDA counterpart.
// A thread works out one pixel's coordinates, and uses them in several planes.

#include "prelude/index.h"

constexpr u32 PLANES = RESAMPLE_PLANES_PER_THREAD;

// Finds where in its plane each window has the first of its largest elements, or of its NaNs.
template <class T> DEVICE void find_winners(const PoolBackwardArgs &args, u64 plane, u32 window) {
  const ConvWindow &height = args.height, &width = args.width;
  u32 row = window, column = divmod(row, width.output) * width.stride.value;
  u32 corner = row * height.stride.value * width.input + column, winners[PLANES];
  f32 largest[PLANES];
  UNROLL
  for (u32 p = 0; p < PLANES; p++)
    largest[p] = lowest<f32>(), winners[p] = corner;
  for (u32 i = 0; i < height.taps; i++) {
    ROLLED
    for (u32 j = 0, pixel = corner + i * width.input; j < width.taps; j++, pixel++) {
      UNROLL
      for (u32 p = 0; p < PLANES; p++) {
        u64 start = least(plane + p, args.planes - 1) * (height.input * width.input);
        f32 x = widen(typed<T>(args.image)[start + pixel]);
        bool wins = !(x <= largest[p]) & (largest[p] == largest[p]);
        largest[p] = wins ? x : largest[p], winners[p] = wins ? pixel : winners[p];
      }
    }
  }
  UNROLL
  for (u32 p = 0; p < PLANES; p++)
    if (plane + p < args.planes)
      typed<u32>(args.winners)[(plane + p) * args.pixels.value + window] = winners[p];
}

// The first window that has the position, and the one after the last.
struct Covering {
  u32 begin, end;

  DEVICE Covering(const ConvWindow &along, u32 at)
      : begin(at + along.stride.value - least(along.taps, at + along.stride.value)) {
    divmod(begin, along.stride), divmod(at, along.stride);
    end = least(at + 1, along.output.value);
  }
};

// Adds up the gradients of the windows that a pixel has won.
template <class T> DEVICE void collect(const PoolBackwardArgs &args, u64 plane, u32 pixel) {
  const ConvWindow &height = args.height, &width = args.width;
  u32 row = pixel, column = divmod(row, args.columns);
  Covering down(height, row), across(width, column);
  f32 sums[PLANES] = {};
  for (u32 i = down.begin; i < down.end; i++) {
    ROLLED
    for (u32 j = across.begin; j < across.end; j++) {
      UNROLL
      for (u32 p = 0; p < PLANES; p++) {
        u64 start = least(plane + p, args.planes - 1) * (height.output.value * width.output.value);
        u64 window = start + (i * width.output.value + j);
        f32 gradient = widen(typed<T>(args.gradients)[window]);
        sums[p] += typed<u32>(args.winners)[window] == pixel ? gradient : 0;
      }
    }
  }
  UNROLL
  for (u32 p = 0; p < PLANES; p++)
    if (plane + p < args.planes)
      typed<T>(args.dst)[(plane + p) * args.pixels.value + pixel] = narrow<T>(sums[p]);
}

template <MaxPoolBackward STEP, class T>
DEVICE void max_pool_backward(const PoolBackwardArgs &args, u64 block) {
  u64 set = global_thread(block);
  u32 pixel = divmod(set, args.pixels);
  if (set * PLANES >= args.planes)
    return;
  if constexpr (STEP == MaxPoolBackward::Winners)
    find_winners<T>(args, set * PLANES, pixel);
  else
    collect<T>(args, set * PLANES, pixel);
}
