// Seeded random numbers. The CUDA backend has no counterpart: it calls cuRAND.
// Only correctly rounded arithmetic is used, no library function, so every target gives the same
// bits.

#include "prelude/index.h"
#include "prelude/vector.h"

// Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011).
DEVICE Array<u32, 4> philox(u64 seed, u64 draw, u64 index) {
  Array<u32, 4> c = {{u32(index), u32(index >> 32), u32(draw), u32(draw >> 32)}};
  u32 key[2] = {u32(seed), u32(seed >> 32)};
  UNROLL
  for (u32 i = 0; i < 10; i++) {
    u64 a = u64(c[0]) * 0xd2511f53, b = u64(c[2]) * 0xcd9e8d57;
    c = {{u32(b >> 32) ^ c[1] ^ key[0], u32(b), u32(a >> 32) ^ c[3] ^ key[1], u32(a)}};
    key[0] += 0x9e3779b9;
    key[1] += 0xbb67ae85;
  }
  return c;
}

template <class W> constexpr u32 PRECISION = same<W, f32> ? 24 : 53;

// In [0, 1).
template <class W> DEVICE W unit(Bits<W> bits) {
  return W(bits >> (sizeof(W) * 8 - PRECISION<W>)) * (W(1) / W(1ull << PRECISION<W>));
}

// For normal x = m 2^e with m near 1, by the series of 2 artanh((m - 1) / (m + 1)).
template <class W> DEVICE W logarithm(W x) {
  constexpr u32 FRACTION = PRECISION<W> - 1, TERMS = same<W, f32> ? 5 : 11;
  Bits<W> bits = bit_cast<Bits<W>>(x), low = bit_cast<Bits<W>>(W(0.70710678118654752440));
  auto exponent = Choose<same<W, f32>, i32, i64>(bits - low) >> FRACTION;
  W m = bit_cast<W>(Bits<W>(bits - (Bits<W>(exponent) << FRACTION)));
  W s = (m - 1) / (m + 1), series = 0;
  UNROLL
  for (u32 i = 0; i < TERMS; i++)
    series = fma(series, s * s, W(2.0 / (2 * (TERMS - i) - 1)));
  return fma(W(i32(exponent)), W(0.69314718055994530942), s * series);
}

// A point on the unit circle: Taylor series within half a turn, and a sign for which half.
template <class W> DEVICE Array<W, 2> direction(Bits<W> bits) {
  constexpr u32 TERMS = same<W, f32> ? 6 : 11;
  W angle = (unit<W>(bits) - W(0.5)) * W(3.14159265358979323846), cosine = 1, sine = 1;
  UNROLL
  for (u32 k = 2 * TERMS; k > 0; k -= 2) {
    cosine = fma(cosine, angle * angle * W(-1.0 / (k * (k - 1))), W(1));
    sine = fma(sine, angle * angle * W(-1.0 / (k * (k + 1))), W(1));
  }
  W sign = bits & 1 ? -1 : 1;
  return {{sign * cosine, sign * sine * angle}};
}

// Rounding to T can reach `high`, which the range leaves out: take the value just below.
template <class T> DEVICE T below(T x, Wide<T> high) {
  constexpr Bits<T> SIGN = Bits<T>(1) << (sizeof(T) * 8 - 1);
  if (widen(x) < high)
    return x;
  Bits<T> bits = bit_cast<Bits<T>>(x);
  return bit_cast<T>(Bits<T>(widen(x) > 0 ? bits - 1 : (bits | SIGN) + 1));
}

template <Random KIND, class T> DEVICE void random(const RandomArgs &args, u64 block) {
  using W = Wide<T>;
  constexpr u32 N = 16 / sizeof(W);
  u64 index = global_thread(block);
  if (index * N >= args.count)
    return;
  auto bits = bit_cast<Array<Bits<W>, N>>(philox(args.seed, args.draw, index));
  W first = args.parameters[0], second = args.parameters[1];
  T values[N];
  UNROLL
  for (u32 i = 0; i < N; i++) {
    if constexpr (KIND == Random::Uniform) {
      W u = unit<W>(bits[i]), x = fmax(fma(u, second, fma(-u, first, first)), first);
      values[i] = first < second ? below(narrow<T>(x), second) : narrow<T>(first);
    } else {
      // Box and Muller's transform, a pair at a time.
      W radius = sqrt(-2 * logarithm(1 - unit<W>(bits[i & ~1u])));
      values[i] = narrow<T>(fma(radius * direction<W>(bits[i | 1])[i & 1], second, first));
    }
  }
  T *dst = typed<T>(args.dst) + index * N;
  if (index * N + N <= args.count)
    return Vector<T, N>::of([&](u32 i) { return values[i]; }).store(dst);
  UNROLL
  for (u32 i = 0; i < N; i++)
    if (index * N + i < args.count)
      dst[i] = values[i];
}
