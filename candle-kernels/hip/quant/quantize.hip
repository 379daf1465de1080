// Activations in the forms that the quantized matmuls take.
// CUDA counterpart: quantize_q8_1 in quantized.cu.

#include "prelude/group.h"
#include "quant/q8_block.h"

struct Larger {
  DEVICE f32 operator()(f32 a, f32 b) const { return fmax(a, b); }
};

template <class T> DEVICE Array<f32, RUN> load_run(const T *from) {
  constexpr u32 N = VECTOR_SIZE<T>;
  Array<f32, RUN> x;
  UNROLL
  for (u32 first = 0; first < RUN; first += N) {
    auto vector = Vector<T, N>::load(from + first);
    UNROLL
    for (u32 i = 0; i < N; i++)
      x[first + i] = vector.wide(i);
  }
  return x;
}

// A thread takes a run.
template <class T> DEVICE void quantize_to_q8(const QuantizeArgs &args, u64 block) {
  u64 run = global_thread(block);
  if (run >= args.count / RUN)
    return;
  Q8Block x = to_q8_block(load_run(typed<T>(args.src) + run * RUN));
  typed<Bytes>(args.dst)[run] = x.bytes;
  typed<Vector<f32, 2>>(args.scales)[run] = x.factors;
}

// f16, with a power of two for each row that brings it into range. A block takes a row.
template <class T> DEVICE void quantize_to_f16(const QuantizeArgs &args, u64 row) {
  const T *src = typed<T>(args.src) + row * args.length;
  auto load = [&](u32 at) { return Vector<T, 4>::load(src + at); };
  f32 largest = 0;
  stream<4>(thread_index() * 4, args.length, BLOCK * 4, load, [&](auto x, u32) {
    UNROLL
    for (u32 i = 0; i < 4; i++)
      largest = fmax(largest, fabs(x.wide(i)));
  });
  // The largest element lands between 2^14 and 2^15.
  u32 exponent =
      bit_cast<u32>(fmax(reduce_along<BLOCK>(largest, BLOCK, Larger{}), 0x1p-110f)) >> 23;
  f32 factor = bit_cast<f32>((254 + 14 - exponent) << 23);
  stream<4>(thread_index() * 4, args.length, BLOCK * 4, load, [&](auto x, u32 at) {
    Vector<f16, 4>::rounded([&](u32 i) {
      return x.wide(i) * factor;
    }).store(typed<f16>(args.dst) + row * args.length + at);
  });
  if (thread_index() == 0)
    typed<f32>(args.scales)[row] = bit_cast<f32>((exponent - 14) << 23);
}

template <Quantize FORM, class T> DEVICE void quantize(const QuantizeArgs &args, u64 block) {
  if constexpr (FORM == Quantize::Q8)
    quantize_to_q8<T>(args, block);
  else
    quantize_to_f16<T>(args, block);
}
