// Conversions between element types, with the meaning of Rust's `as`.

#include "prelude/types.h"

// An inexact result is made odd, so that rounding it again gives what rounding `x` would have.
DEVICE f32 round_to_odd(f64 x) {
  f32 nearest = f32(x);
  if (f64(nearest) == x || x != x)
    return nearest;
  return bit_cast<f32>((bit_cast<u32>(nearest) - (fabs(f64(nearest)) > fabs(x))) | 1);
}

// Gives the value that, narrowed, is the To. Floats saturate as integers, and NaN is 0.
template <class To, class W> DEVICE Wide<To> convert(W x) {
  if constexpr (is_float<W> && !is_float<To>)
    return x != x                  ? To(0)
           : x >= W(highest<To>()) ? highest<To>()
           : x <= W(lowest<To>())  ? lowest<To>()
                                   : To(x);
  // The CPU goes through f32 to f16, where it has the instruction for that.
  else if constexpr (same<W, f64> && is_small_float<To> && !same<To, f16>)
    return round_to_odd(x);
  else
    return Wide<To>(x);
}
