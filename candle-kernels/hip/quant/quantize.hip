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

DEVICE u64 sliced(const SlicedRows &layout, u64 row, u32 at) {
  u32 run = at / RUN;
  run = layout.crossed && (run + 1 & 2) ? run ^ 3 : run;
  return (run / 2 * layout.slice_stride + row * layout.row_stride) * VECTOR_SIZE<f16> +
         run % 2 * RUN + at % RUN;
}

// The same for the slices of `qgemm_int8`. Runs past the row's end are zeros.
template <class T> DEVICE void quantize_to_q8_slices(const QuantizeArgs &args, u64 block) {
  const SlicedRows &layout = args.sliced;
  u64 index = global_thread(block), count = args.rows * layout.slices * 2;
  // Neighbouring threads take the rows of one slice, if those are neighbours.
  u64 both = least(index, count - 1) / 2;
  bool is_by_slice = layout.row_stride < layout.slice_stride;
  u64 inner_count = is_by_slice ? args.rows : layout.slices;
  u64 outer = both / inner_count, inner = both - outer * inner_count;
  u64 row = is_by_slice ? inner : outer, slice = is_by_slice ? outer : inner;
  u32 side = index % 2, at = (2 * slice + side) * RUN;
  Array<f32, RUN> x =
      load_run(typed<T>(args.src) + row * args.length + least(at, args.length - RUN));
  Q8Block rounded = to_q8<2>(at < args.length ? x : Array<f32, RUN>{});
  Bytes *to = typed<Bytes>(args.dst) + slice * layout.slice_stride + row * layout.row_stride;
  if (index >= count)
    return;
  to[side] = rounded.bytes;
  reinterpret_cast<Q8Factors *>(to + 2)[side] = rounded.factors;
}

// A block takes a row. There are few blocks, so a thread waits for many loads at once, and keeps
// the first of them for the second pass.
template <class T, bool INTERLEAVED>
DEVICE void quantize_to_f16(const QuantizeArgs &args, u64 row) {
  constexpr u32 N = 4, HELD = 8, STEP = BLOCK * N;
  using Part = Array<Vector<T, N>, HELD>;
  const T *src = typed<T>(args.src) + row * args.length;
  auto place = [](u32 start, u32 i) { return start + i * STEP + thread_index() * N; };
  // Past the end of the row its last vector is read again.
  auto load = [&](u32 start) {
    Part part;
    UNROLL
    for (u32 i = 0; i < HELD; i++)
      part[i] = Vector<T, N>::load(src + least<u32>(place(start, i), args.length - N));
    return part;
  };
  f32 largest = 0;
  Part part;
  u32 parts = (args.length + HELD * STEP - 1) / (HELD * STEP);
  ROLLED
  for (u32 left = parts; left > 0; left--) {
    part = load((left - 1) * HELD * STEP);
    UNROLL
    for (u32 i = 0; i < HELD * N; i++)
      largest = fmax(largest, fabs(part[i / N].wide(i % N)));
  }
  F16Row scaled(reduce_along<BLOCK>(largest, BLOCK, Larger{}));
  ROLLED
  for (u32 start = 0; start < args.length; start += HELD * STEP) {
    if (start > 0)
      part = load(start);
    UNROLL
    for (u32 i = 0; i < HELD; i++) {
      u32 at = place(start, i);
      u64 to = INTERLEAVED ? F16Row::interleaved(row, args.rows, at) : sliced(args.sliced, row, at);
      if (at < (INTERLEAVED ? args.length : args.sliced.slices * 2 * RUN))
        (at < args.length ? scaled.of(part[i]) : Vector<f16, N>{}).store(typed<f16>(args.dst) + to);
    }
  }
  if (thread_index() == 0)
    typed<f32>(args.scales)[row] = scaled.scale();
}

template <Quantize FORM, class T> DEVICE void quantize(const QuantizeArgs &args, u64 block) {
  if constexpr (FORM == Quantize::Q8)
    quantize_to_q8<T>(args, block);
  else if constexpr (FORM == Quantize::Q8Sliced)
    quantize_to_q8_slices<T>(args, block);
  else
    quantize_to_f16<T, FORM == Quantize::F16Interleaved>(args, block);
}
