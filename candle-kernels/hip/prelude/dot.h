// Short dot products, by one instruction where the target has it.

#include "prelude/vector.h"

#include "prelude/isa/dot_bytes.h"

template <class T, u32 N> DEVICE Wide<T> dot(Vector<T, N> a, Vector<T, N> b, Wide<T> sum) {
// CDNA's instruction flushes subnormal halves to zero.
#if defined(__gfx906__) ||                                                                         \
    (defined(__GFX10__) && !defined(__gfx1010__) && !defined(__gfx1013__)) ||                      \
    defined(__GFX11__) || defined(__gfx1200__) || defined(__gfx1201__) ||                          \
    defined(__gfx12_generic__)
  if constexpr (same<T, f16> && N > 1) {
    using Pair = _Float16 __attribute__((ext_vector_type(2)));
    UNROLL
    for (u32 i = 0; i < N / 2; i++)
      sum = __builtin_amdgcn_fdot2(bit_cast<Pair>(a.words[i]), bit_cast<Pair>(b.words[i]), sum,
                                   false);
    return sum;
  }
#endif
  UNROLL
  for (u32 i = 0; i < N; i++)
    sum = fma(a.wide(i), b.wide(i), sum);
  return sum;
}
