// Vectors: neighbouring elements that move in one aligned access.

#include "prelude/types.h"

template <class T> constexpr u32 VECTOR_SIZE = sizeof(T) == 1 ? 8 : 16 / sizeof(T);

template <class T, u32 N> struct Array {
  T items[N];
  DEVICE T &operator[](u32 i) { return items[i]; }
  DEVICE const T &operator[](u32 i) const { return items[i]; }
};

// Whole words, so that small elements stay packed in registers until they are used.
template <class T, u32 N> struct alignas(sizeof(T) * N) Vector {
  static constexpr u32 BYTES = sizeof(T) * N;
  using Word =
      Choose<sizeof(T) >= 4, Bits<T>, Choose<BYTES >= 4, u32, Choose<BYTES == 2, u16, u8>>>;
  static constexpr u32 PER_WORD = sizeof(Word) / sizeof(T);
  Word words[N / PER_WORD];

  DEVICE T operator[](u32 i) const {
    return bit_cast<T>(Bits<T>(words[i / PER_WORD] >> i % PER_WORD * 8 * sizeof(T)));
  }

  DEVICE Wide<T> wide(u32 i) const {
    if constexpr (same<T, bf16> && N > 1)
      return bit_cast<f32>(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    else
      return widen((*this)[i]);
  }

  static DEVICE Vector load(const void *from) { return *static_cast<const Vector *>(from); }
  DEVICE void store(void *to) const { *static_cast<Vector *>(to) = *this; }

  // From `element(i)`, which gives a T.
  template <class F> static DEVICE Vector of(F element) {
    Vector vector = {};
    UNROLL
    for (u32 i = 0; i < N; i++)
      vector.words[i / PER_WORD] |= Word(bit_cast<Bits<T>>(element(i)))
                                    << i % PER_WORD * 8 * sizeof(T);
    return vector;
  }

  // From `element(i)`, which gives a Wide<T>.
  template <class F> static DEVICE Vector rounded(F element) {
    if constexpr (is_half<T> && N > 1) {
      Vector vector;
      UNROLL
      for (u32 i = 0; i < N; i += 2)
        vector.words[i / 2] = to_half_pair<T>(element(i), element(i + 1));
      return vector;
    } else {
      return of([&](u32 i) { return narrow<T>(element(i)); });
    }
  }
};

// Calls `take(load(i), i)` for i = first, first + step, ... below `end`, DEPTH loads at a time.
template <u32 DEPTH, class Load, class Take>
DEVICE void stream(u32 first, u32 end, u32 step, Load load, Take take) {
  u32 i = first;
  ROLLED
  for (; i + (DEPTH - 1) * step < end; i += DEPTH * step) {
    decltype(load(0)) vectors[DEPTH];
    UNROLL
    for (u32 d = 0; d < DEPTH; d++)
      vectors[d] = load(i + d * step);
    UNROLL
    for (u32 d = 0; d < DEPTH; d++)
      take(vectors[d], i + d * step);
  }
  ROLLED
  for (; i < end; i += step)
    take(load(i), i);
}
