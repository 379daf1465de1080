// The last value of a generated prologue, in the forms that the kernels of linear layers take.

#include "generated/rows.h"
#include "quant/f16_row.h"
#include "quant/q8_block.h"

template <class T, u32 N> DEVICE Array<f32, N> widened(const Vector<T, N> &x) {
  Array<f32, N> wide;
  UNROLL
  for (u32 i = 0; i < N; i++)
    wide[i] = x.wide(i);
  return wide;
}

// In the block's shared memory, for the units `W`.
template <class W, class R, class T, u32 N, u32 HELD>
DEVICE void stage_row(const R &row, const Held<T, N, HELD> &x, bool is_stored) {
  UNROLL
  for (u32 h = 0; h < HELD; h++)
    W::stage(row.columns, row.column(h), widened(x[h]), is_stored && row.has(h));
}

// What `quantize` would make of the rows.
template <Quantize FORM, class R, class T, u32 N, u32 HELD>
DEVICE void quantize_row(const LinearArgs &args, u32 index, const R &row, const Held<T, N, HELD> &x,
                         bool is_stored) {
  if constexpr (FORM == Quantize::Q8) {
    UNROLL
    for (u32 h = 0; h < HELD; h++) {
      u32 at = row.position(h);
      to_q8(widened(x[h]))
          .store(typed<Bytes>(args.src) + at / RUN, typed<Q8Factors>(args.scales) + at / RUN, at,
                 is_stored && row.has(h));
    }
  } else {
    auto take = [](f32 largest, f32 element) { return fmax(largest, fabs(element)); };
    F16Row scaled(typename R::template Folded<T>{row, x}.fold(0.0f, take, Larger()));
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      if (is_stored && row.has(h))
        scaled.of(x[h]).store(typed<f16>(args.src) +
                              F16Row::interleaved(index, args.m, row.column(h)));
    if (is_stored && row.column(0) == 0)
      typed<f32>(args.scales)[index] = scaled.scale();
  }
}
