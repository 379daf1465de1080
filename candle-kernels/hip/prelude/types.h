// The element types, and the wider types that arithmetic on them is done in.

#include "prelude/target.h"

#include <interface>

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
// The OCP encoding on every target: no infinities, and one NaN of each sign.
struct f8e4m3 {
  u8 bits;
};

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Choose = typename Choice<FIRST, A, B>::Type;

template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_small_float = is_half<T> || same<T, f8e4m3>;
template <class T> constexpr bool is_float = is_small_float<T> || same<T, f32> || same<T, f64>;
template <class T> constexpr bool is_signed = !same<T, u8> && !same<T, u32>;

template <class T> using Wide = Choose<is_small_float<T>, f32, T>;

template <class T>
using Bits =
    Choose<sizeof(T) == 1, u8, Choose<sizeof(T) == 2, u16, Choose<sizeof(T) == 4, u32, u64>>>;

template <class T> DEVICE constexpr T least(T a, T b) { return b < a ? b : a; }

// The extremes of a wide type: for floats, the infinities.
template <class T> DEVICE T highest() {
  if constexpr (is_float<T>)
    return bit_cast<f32>(0x7f800000u);
  else
    return T(Bits<T>(~0ull) >> is_signed<T>);
}
template <class T> DEVICE T lowest() {
  if constexpr (is_float<T>)
    return -highest<T>();
  else
    return T(~highest<T>());
}

template <class T> DEVICE T widen(T x) { return x; }
DEVICE f32 widen(f16 x) { return from_f16_bits(x.bits); }
DEVICE f32 widen(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }
// Its bits, moved up, are those of an f16 that is 256 times too small.
DEVICE f32 widen(f8e4m3 x) {
  u32 magnitude = x.bits & 0x7f;
  u32 half = magnitude == 0x7f ? 0x7e00 : magnitude << 7;
  return from_f16_bits(half | (x.bits & 0x80) << 8) * 256;
}

// Rounds to nearest even, and saturates at 448 as the CPU backend does.
DEVICE f8e4m3 to_f8e4m3(f32 x) {
  f32 magnitude = least(448.0f, fabs(x));
  u32 bits = bit_cast<u32>(magnitude);
  u32 normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  u32 code = x != x ? 0x7f : magnitude < 0x1p-6f ? u32(rint(magnitude * 512)) : normal;
  return {u8(code | (bit_cast<u32>(x) >> 24 & 0x80))};
}

template <class T> DEVICE u32 to_half_pair(f32 low, f32 high) {
  return same<T, f16> ? to_f16_pair(low, high) : to_bf16_pair(low, high);
}

template <class T> DEVICE T narrow(Wide<T> x) {
  if constexpr (is_half<T>)
    return {u16(to_half_pair<T>(x, 0))};
  else if constexpr (same<T, f8e4m3>)
    return to_f8e4m3(x);
  else
    return x;
}

// Integer arithmetic wraps, so it is done unsigned.
template <class T> using Wrapping = Choose<is_float<T>, T, Choose<sizeof(T) == 8, u64, u32>>;
template <class T> DEVICE T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> DEVICE T subtract(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> DEVICE T multiply(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> DEVICE T multiply_add(T a, T b, T c) {
  if constexpr (is_float<T>)
    return fma(a, b, c);
  else
    return add(multiply(a, b), c);
}

// For results that will be rounded to T: the small floats cannot tell these from the exact ones.
template <class T> DEVICE Wide<T> exp_for(Wide<T> x) {
  if constexpr (is_small_float<T>)
    return rough_exp2(x * 1.44269504f);
  else
    return exp(x);
}
template <class T> DEVICE Wide<T> divide_for(Wide<T> a, Wide<T> b) {
  if constexpr (is_small_float<T>)
    return a * rough_reciprocal(b);
  else
    return a / b;
}

template <class T> DEVICE T from_scalar(u64 bits) { return bit_cast<T>(Bits<T>(bits)); }
