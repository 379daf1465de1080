// Pooling and upsampling of contiguous planes. CUDA counterpart: conv.cu.
// A thread works out one pixel's coordinates, and uses them in several planes.

#include "elementwise/convert.h"
#include "elementwise/functions.h"
#include "prelude/index.h"

// Coordinates are in f64, as on the CPU, so that both pick the same pixels.
struct Sample {
  u32 before, after;
  f64 weight;

  DEVICE Sample(const ConvWindow &window, f64 scale, f64 shift, u32 output) {
    f64 at = fmax(scale * (output + shift) - shift, 0.0);
    before = u32(least(at, f64(window.input - 1)));
    after = least(before + 1, window.input - 1);
    weight = least(at - before, 1.0);
  }
};

// `at(p, row, column)` reads plane p.
template <Resample OP, class T, class F>
DEVICE void pool(const ResampleArgs &args, u32 row, u32 column, F at,
                 Wide<T> (&results)[RESAMPLE_PLANES_PER_THREAD]) {
  using Sum = Choose<is_float<T> || OP == Resample::Max, Wide<T>, i64>;
  const ConvWindow &height = args.height, &width = args.width;
  row *= height.stride.value;
  column *= width.stride.value;
  Sum sums[RESAMPLE_PLANES_PER_THREAD];
  UNROLL
  for (u32 p = 0; p < RESAMPLE_PLANES_PER_THREAD; p++)
    sums[p] = OP == Resample::Max ? at(p, row, column) : Wide<T>(0);
  for (u32 i = row; i < row + height.taps; i++) {
    ROLLED
    for (u32 j = column; j < column + width.taps; j++) {
      UNROLL
      for (u32 p = 0; p < RESAMPLE_PLANES_PER_THREAD; p++) {
        Sum x = at(p, i, j);
        sums[p] = arithmetic(OP == Resample::Average ? Binary::Add : Binary::Maximum, sums[p], x);
      }
    }
  }
  UNROLL
  for (u32 p = 0; p < RESAMPLE_PLANES_PER_THREAD; p++)
    results[p] = OP == Resample::Average ? sums[p] / Sum(height.taps * width.taps) : sums[p];
}

template <Resample OP, class T, class F>
DEVICE void upsample(const ResampleArgs &args, u32 row, u32 column, F at,
                     Wide<T> (&results)[RESAMPLE_PLANES_PER_THREAD]) {
  using Real = Choose<is_float<T>, Wide<T>, f64>;
  Sample y(args.height, args.scales[0], args.shift, row),
      x(args.width, args.scales[1], args.shift, column);
  auto blend = [](Real a, Real b, Real weight) { return a * (1 - weight) + b * weight; };
  UNROLL
  for (u32 p = 0; p < RESAMPLE_PLANES_PER_THREAD; p++) {
    auto along = [&](u32 i) { return blend(at(p, i, x.before), at(p, i, x.after), x.weight); };
    if constexpr (OP == Resample::Nearest)
      results[p] = at(p, y.before, x.before);
    else
      results[p] = convert<T>(blend(along(y.before), along(y.after), y.weight));
  }
}

template <Resample OP, class T> DEVICE void resample(const ResampleArgs &args, u64 block) {
  u64 plane = global_thread(block);
  u32 pixel = divmod(plane, args.pixels), row = pixel, column = divmod(row, args.width.output);
  plane *= RESAMPLE_PLANES_PER_THREAD;
  if (plane >= args.planes)
    return;
  auto at = [&](u32 p, u32 i, u32 j) {
    u64 start = least(plane + p, args.planes - 1) * (args.height.input * args.width.input);
    return widen(typed<T>(args.src)[start + (i * args.width.input + j)]);
  };
  Wide<T> results[RESAMPLE_PLANES_PER_THREAD];
  if constexpr (OP == Resample::Average || OP == Resample::Max)
    pool<OP, T>(args, row, column, at, results);
  else
    upsample<OP, T>(args, row, column, at, results);
  UNROLL
  for (u32 p = 0; p < RESAMPLE_PLANES_PER_THREAD; p++)
    if (plane + p < args.planes)
      typed<T>(args.dst)[(plane + p) * args.pixels.value + pixel] = narrow<T>(results[p]);
}
