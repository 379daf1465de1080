// Activations in the forms that the quantized matmuls take.
// CUDA counterpart: quantize_q8_1 in quantized.cu.

#include "quant/f16_row.h"
#include "quant/q8_block.h"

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
  if (run >= args.rows * (args.length / RUN))
    return;
  Q8Block x = to_q8(load_run(typed<T>(args.src) + run * RUN));
  typed<Bytes>(args.dst)[run] = x.bytes;
  typed<Q8Factors>(args.scales)[run] = x.factors;
}

// A block takes a row.
template <class T, bool INTERLEAVED>
DEVICE void quantize_to_f16(const QuantizeArgs &args, u64 row) {
  const T *src = typed<T>(args.src) + row * args.length;
  auto load = [&](u32 at) { return Vector<T, 4>::load(src + at); };
  f32 largest = 0;
  stream<4>(thread_index() * 4, args.length, BLOCK * 4, load, [&](auto x, u32) {
    UNROLL
    for (u32 i = 0; i < 4; i++)
      largest = fmax(largest, fabs(x.wide(i)));
  });
  F16Row scaled(reduce_along<BLOCK>(largest, BLOCK, Larger{}));
  stream<4>(thread_index() * 4, args.length, BLOCK * 4, load, [&](auto x, u32 at) {
    u64 to = INTERLEAVED ? F16Row::interleaved(row, args.rows, at) : row * args.length + at;
    scaled.of(x).store(typed<f16>(args.dst) + to);
  });
  if (thread_index() == 0)
    typed<f32>(args.scales)[row] = scaled.scale();
}

template <Quantize FORM, class T> DEVICE void quantize(const QuantizeArgs &args, u64 block) {
  if constexpr (FORM == Quantize::Q8)
    quantize_to_q8<T>(args, block);
  else
    quantize_to_f16<T, FORM == Quantize::F16Interleaved>(args, block);
}
