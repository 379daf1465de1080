// Reductions among the threads of a block. Every thread of the block must take part, and
// `combine` must be commutative.

#include "prelude/vector.h"

template <u32 MASK, class T> DEVICE T lane_xor(T value) {
  if constexpr (sizeof(T) < 4) {
    return bit_cast<T>(Bits<T>(word_of_lane_xor<MASK>(bit_cast<Bits<T>>(value))));
  } else {
    auto words = bit_cast<Array<u32, sizeof(T) / 4>>(value);
    UNROLL
    for (u32 i = 0; i < sizeof(T) / 4; i++)
      words[i] = word_of_lane_xor<MASK>(words[i]);
    return bit_cast<T>(words);
  }
}

template <u32 MASK = 1, class T, class F> DEVICE T reduce_in_wave(T value, u32 lanes, F combine) {
  if constexpr (MASK < WAVE) {
    if (lanes > MASK)
      value = reduce_in_wave<MASK * 2>(combine(value, lane_xor<MASK>(value)), lanes, combine);
  }
  return value;
}

// Over each run of `lanes` threads, a power of two. All of them get the result.
template <u32 THREADS, class T, class F> DEVICE T reduce_along(T value, u32 lanes, F combine) {
  value = reduce_in_wave(value, lanes, combine);
  if (lanes <= WAVE)
    return value;
  SHARED T of_wave[THREADS / WAVE];
  u32 thread = thread_index(), waves = lanes / WAVE;
  if (thread % WAVE == 0)
    of_wave[thread / WAVE] = value;
  barrier();
  value = of_wave[(thread / WAVE & ~(waves - 1)) + (thread & (waves - 1))];
  barrier();
  return reduce_in_wave(value, waves, combine);
}

// Over the threads that are a multiple of `lanes` apart. The first `lanes` get the result.
template <class T, class F> DEVICE T reduce_across(T value, u32 lanes, F combine) {
  SHARED T of_thread[BLOCK];
  u32 thread = thread_index();
  for (u32 half = BLOCK / 2; half >= lanes; half /= 2) {
    if (thread >= half && thread < 2 * half)
      of_thread[thread] = value;
    barrier();
    if (thread < half)
      value = combine(value, of_thread[thread + half]);
  }
  barrier();
  return value;
}

struct Plus {
  template <class T> DEVICE T operator()(T a, T b) const { return add(a, b); }
};

struct Larger {
  DEVICE f32 operator()(f32 a, f32 b) const { return fmax(a, b); }
};

template <class F> struct Each {
  F combine;
  template <class T, u32 N>
  DEVICE Array<T, N> operator()(Array<T, N> a, const Array<T, N> &b) const {
    UNROLL
    for (u32 i = 0; i < N; i++)
      a[i] = combine(a[i], b[i]);
    return a;
  }
};
