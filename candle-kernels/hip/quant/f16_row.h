// A row of activations as f16, times a power of two that brings it into range.

#include "prelude/vector.h"

struct F16Row {
  u32 exponent;

  // The largest magnitude lands between 2^14 and 2^15.
  DEVICE F16Row(f32 largest) : exponent(bit_cast<u32>(fmax(largest, 0x1p-110f)) >> 23) {}

  template <class T, u32 N> DEVICE Vector<f16, N> of(const Vector<T, N> &x) const {
    f32 factor = bit_cast<f32>((254 + 14 - exponent) << 23);
    return Vector<f16, N>::rounded([&](u32 i) { return x.wide(i) * factor; });
  }

  // Where an element goes in the form that has all rows' first vectors, and then their second.
  static DEVICE u32 interleaved(u32 row, u32 rows, u32 at) {
    constexpr u32 N = VECTOR_SIZE<f16>;
    return (at / N * rows + row) * N + at % N;
  }

  // What the row's products must be multiplied by.
  DEVICE f32 scale() const { return bit_cast<f32>((exponent - 14) << 23); }
};
