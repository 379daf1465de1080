// A q8 block is 16 activations as signed bytes. Its dot product with a run of weights is here too.

#include "prelude/dot.h"
#include "prelude/load_once.h"
#include "quant/ggml.h"

// The planes of weights that pass through the kernel once.
struct PassingPlanes {
  Planes planes;
};

template <class T> DEVICE T field(const PassingPlanes &passing, u32 plane, u32 index) {
  return load_once(typed<T>(passing.planes.starts[plane]) + index);
}

struct Q8Block {
  Bytes bytes;
  // The scale, and the scaled sum. Both are NaN if the run held a NaN or an infinity.
  Vector<f32, 2> factors;
};

DEVICE Q8Block to_q8_block(const Array<f32, RUN> &x) {
  // The floor keeps the reciprocal finite.
  f32 largest = 0x1p-110f, spoiled = 0;
  UNROLL
  for (u32 i = 0; i < RUN; i++) {
    largest = fmax(largest, fabs(x[i]));
    spoiled = fma(x[i], 0.0f, spoiled);
  }
  f32 scale = fma(largest, 1.0f / 127, spoiled), inverse = rough_reciprocal(scale);
  i32 sum = 0;
  Bytes bytes = Bytes::of([&](u32 word) {
    // Adding this leaves the nearest integer in the low bits.
    constexpr f32 SHIFTER = 0x1.8p23f;
    auto level = [&](u32 i) { return u8(bit_cast<u32>(fma(x[4 * word + i], inverse, SHIFTER))); };
    u32 levels = Vector<u8, 4>::of(level).words[0];
    sum = dot_bytes(levels, 0x01010101, sum);
    return levels;
  });
  return {bytes, Vector<f32, 2>::of([&](u32 i) { return i ? scale * sum : scale; })};
}

template <class U> DEVICE f32 dot_run(const Run &weights, const Q8Block &x, f32 sum) {
  i32 product = 0;
  UNROLL
  for (u32 i = 0; i < 4; i++)
    product = dot_bytes(weights.bytes[i], x.bytes[i], product);
  sum = fma(weights.scale * x.factors[0], f32(product), sum);
  return U::OFFSET ? fma(weights.offset, x.factors[1], sum) : sum;
}
