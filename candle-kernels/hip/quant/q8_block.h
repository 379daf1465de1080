// A q8 block is 16 activations as signed bytes. Its dot product with a run of weights is here too.

#include "prelude/dot.h"
#include "prelude/group.h"
#include "prelude/load_once.h"
#include "quant/ggml.h"

// The planes of weights that pass through the kernel once.
struct PassingPlanes {
  Planes planes;
};

template <class T> DEVICE T field(const PassingPlanes &passing, u32 plane, u32 index) {
  return load_once(typed<T>(passing.planes.starts[plane]) + index);
}

// The scale, and the scaled sum. Both are NaN if the run held a NaN or an infinity.
using Q8Factors = Vector<f32, 2>;

// One lane's N elements of a block.
template <u32 N> struct Q8Part {
  Vector<u32, N / 4> bytes;
  Q8Factors factors;

  // `at` is the place of the first element, in its block or in a row of blocks.
  DEVICE void store(Bytes *to, Q8Factors *factors_to, u32 at, bool has) const {
    if (has)
      bytes.store(reinterpret_cast<u8 *>(to) + at % RUN);
    if (has && at % RUN == 0)
      *factors_to = factors;
  }
};

using Q8Block = Q8Part<RUN>;

// RUN / N neighbouring lanes share a block, which comes out the same however many they are.
// SHARING neighbouring blocks get one scale.
template <u32 SHARING = 1, u32 N> DEVICE Q8Part<N> to_q8(const Array<f32, N> &x) {
  constexpr u32 LANES = SHARING * RUN / N;
  // The floor keeps the reciprocal finite.
  f32 largest = 0x1p-110f, spoiled = 0;
  UNROLL
  for (u32 i = 0; i < N; i++) {
    largest = fmax(largest, fabs(x[i]));
    spoiled = fma(x[i], 0.0f, spoiled);
  }
  f32 scale = fma(reduce_in_wave(largest, LANES, Larger()), 1.0f / 127,
                  reduce_in_wave(spoiled, LANES, Plus()));
  f32 inverse = rough_reciprocal(scale);
  i32 sum = 0;
  auto bytes = Vector<u32, N / 4>::of([&](u32 word) {
    // Adding this leaves the nearest integer in the low bits.
    constexpr f32 SHIFTER = 0x1.8p23f;
    auto level = [&](u32 i) { return u8(bit_cast<u32>(fma(x[4 * word + i], inverse, SHIFTER))); };
    u32 levels = Vector<u8, 4>::of(level).words[0];
    sum = dot_bytes(levels, 0x01010101, sum);
    return levels;
  });
  sum = reduce_in_wave(sum, RUN / N, Plus());
  return {bytes, Q8Factors::of([&](u32 i) { return i ? scale * sum : scale; })};
}

template <class U> DEVICE f32 dot_run(const Run &weights, const Q8Block &x, f32 sum) {
  i32 product = 0;
  UNROLL
  for (u32 i = 0; i < 4; i++)
    product = dot_bytes(weights.bytes[i], x.bytes[i], product);
  sum = fma(weights.scale * x.factors[0], f32(product), sum);
  return U::OFFSET ? fma(weights.offset, x.factors[1], sum) : sum;
}
