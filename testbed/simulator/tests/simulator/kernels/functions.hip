// Functions that are compiled both for the GPU and for the host. Each maps three 64-bit words,
// read as its input type, to one.
#include "common.h"

template <class T> DEVICE T from_word(u64 word) {
  T value;
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

template <class T> DEVICE u64 to_word(T value) {
  u64 word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  return word;
}

#define APPLY(name, In, Out, ...)                                                                  \
  DEVICE static u64 apply_##name(const u64 *words) {                                               \
    [[maybe_unused]] In a = from_word<In>(words[0]), b = from_word<In>(words[1]),                  \
                        c = from_word<In>(words[2]);                                               \
    return to_word<Out>(__VA_ARGS__);                                                              \
  }

#ifdef __HIP__
// The second kernel has the same inputs in every lane, so it uses the scalar unit where it can.
#define NEAR(name, ulps, In, Out, ...)                                                             \
  APPLY(name, In, Out, __VA_ARGS__)                                                                \
  KERNEL name(const u64 *in, u64 *out) {                                                           \
    u32 index = workgroup() * 128 + thread();                                                      \
    out[index] = apply_##name(in + 3 * index);                                                     \
  }                                                                                                \
  KERNEL name##_uniform(const u64 *__restrict in, u64 *__restrict out) {                           \
    out[workgroup()] = apply_##name(in + 3 * workgroup());                                         \
  }
#define LIBRARY(function, T, ...) extern "C" DEVICE T __ocml_##function##_##T(__VA_ARGS__);
#define MATH(function, T, ...) __ocml_##function##_##T(__VA_ARGS__)
#else
struct Case {
  const char *name, *input, *output;
  u64 ulps;
  u64 (*apply)(const u64 *);
};
extern "C" {
Case cases[512];
u64 case_count;
}
#define NEAR(name, ulps, In, Out, ...)                                                             \
  APPLY(name, In, Out, __VA_ARGS__)                                                                \
  static Case name##_case = cases[case_count++] = {#name, #In, #Out, ulps, apply_##name};
#define LIBRARY(...)
#define MATH(function, T, a, ...) T(__builtin_##function(f64(a), ##__VA_ARGS__))
#endif

#define SAME(name, In, Out, ...) NEAR(name, 0, In, Out, __VA_ARGS__)

template <class T> DEVICE u32 comparisons(T a, T b) {
  return (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | (a >= b) << 4 | (a > b) << 5;
}

#define INTEGER(T, U)                                                                              \
  SAME(arithmetic_##T, T, U, U(u64(U(a)) * U(b) + U(c)) ^ U(U(a) - U(b)) ^ U(U(b) + U(c) + 77))    \
  SAME(divide_##T, T, T, b == 0 || b == T(-1) ? c : T(a / b) ^ T(a % b) ^ T(c / 7))                \
  SAME(shift_##T, T, T, T(U(a) << (U(b) % (8 * sizeof a))) ^ T(c >> (U(a) % (8 * sizeof a))))      \
  SAME(logic_##T, T, T, ((a & b) | (~a & c)) ^ ~(b ^ c) ^ (a | ~c))                                \
  SAME(order_##T, T, T, (a < b ? a : b) ^ (b > c ? b : c) ^ (a < 3 ? 3 : a > 100 ? 100 : a))       \
  SAME(compare_##T, T, u32, comparisons(a, b))                                                     \
  SAME(saturate_##T, T, T,                                                                         \
       __builtin_elementwise_add_sat(a, b) ^ __builtin_elementwise_sub_sat(b, c))                  \
  SAME(count_##T, T, u32,                                                                          \
       __builtin_popcountg(U(a)) | __builtin_clzg(U(b), 99) << 8 | __builtin_ctzg(U(c), 99) << 16) \
  SAME(T##_to_f16, T, f16, f16(f32(a)))                                                            \
  SAME(T##_to_f32, T, f32, f32(a))                                                                 \
  SAME(T##_to_f64, T, f64, f64(a))

INTEGER(u8, u8)
INTEGER(i8, u8)
INTEGER(u16, u16)
INTEGER(i16, u16)
INTEGER(u32, u32)
INTEGER(i32, u32)
INTEGER(u64, u64)
INTEGER(i64, u64)

SAME(high_product_u64, u64, u64, u64((unsigned __int128)a *b >> 64))
SAME(high_product_i32, i32, i64, i64(u64(i64(a) * b) + c) ^ (i64(b) * c >> 32))
SAME(product_u24, u32, u64, (u64(a >> 8) * (b >> 8)) ^ ((a & 0xffffff) * (c >> 8) + b))
SAME(product_i24, i32, i64, i64(a >> 8) * (b >> 8) + (a >> 20) * (c >> 20))
SAME(fields, u32, u32, (a >> 5 & 0x3ff) + (i32(b << 7) >> 19) + (c & ((1u << (a & 31)) - 1)))
SAME(rearrange, u32, u32,
     __builtin_bswap32(a) ^ __builtin_bitreverse32(b) ^ __builtin_rotateleft32(c, a))
SAME(bytes, u32, u32, u8(a >> 8) * i8(b >> 16) + u16(c >> 16) + (u8(a + (b >> 24)) << 8))
SAME(bytes_to_f32, u32, f32, f32(u8(a)) + f32(u8(a >> 8)) * f32(u8(b >> 16)) - f32(c >> 24))

// Out of range, a conversion is undefined in C++.
#define TO_INTEGER(T, I, low, high) SAME(T##_to_##I, T, I, a > low && a < high ? I(a) : I(1))

#define FLOAT(T)                                                                                   \
  SAME(add_##T, T, T, a + b)                                                                       \
  SAME(multiply_##T, T, T, a *b)                                                                   \
  SAME(divide_##T, T, T, a / b)                                                                    \
  SAME(signs_##T, T, T, T(-a *__builtin_elementwise_abs(b)) - c)                                   \
  SAME(constants_##T, T, T, T(T(a *T(0.5)) + T(3.25)) * T(-4))                                     \
  SAME(compare_##T, T, u32, comparisons(a, b))                                                     \
  SAME(select_##T, T, T, a < b ? -c : a)                                                           \
  TO_INTEGER(T, u8, -1.0f, 256.0f)                                                                 \
  TO_INTEGER(T, i16, -32768.0f, 32768.0f)                                                          \
  TO_INTEGER(T, u32, -1.0f, 0x1p32f)                                                               \
  TO_INTEGER(T, i32, -0x1p31f, 0x1p31f)                                                            \
  TO_INTEGER(T, i64, -0x1p63f, 0x1p63f)                                                            \
  SAME(T##_to_f32, T, f32, f32(a))                                                                 \
  SAME(T##_to_f64, T, f64, f64(a))

template <class T> DEVICE T fused(T a, T b, T c) { return __builtin_elementwise_fma(a, b, c); }
#ifndef __HIP__
// The host's own would round twice, through f32.
f16 fused(f16 a, f16 b, f16 c) { return f16(__builtin_fma(a, b, c)); }
#endif

// Adding zero hides which zero a minimum picks, which C leaves open.
#define NATIVE_FLOAT(T)                                                                            \
  FLOAT(T)                                                                                         \
  SAME(fma_##T, T, T, fused(a, b, c))                                                              \
  SAME(sqrt_##T, T, T, __builtin_elementwise_sqrt(a))                                              \
  SAME(floor_##T, T, T, __builtin_elementwise_floor(a))                                            \
  SAME(ceil_##T, T, T, __builtin_elementwise_ceil(a))                                              \
  SAME(round_##T, T, T, __builtin_elementwise_round(a))                                            \
  SAME(even_##T, T, T, __builtin_elementwise_roundeven(a))                                         \
  SAME(copysign_##T, T, T, __builtin_elementwise_copysign(a, b))                                   \
  SAME(extremes_##T, T, T, __builtin_elementwise_max(__builtin_elementwise_min(a, b), c) + T(0))   \
  SAME(unit_##T, T, T,                                                                             \
       __builtin_elementwise_min(__builtin_elementwise_max(T(a *b), T(0)), T(1)) + T(0))           \
  SAME(class_##T, T, u32,                                                                          \
       __builtin_isfpclass(a, 0x12b) | __builtin_isfpclass(a, 0x0cc) << 1 |                        \
           __builtin_isfpclass(a, 0x2f0) << 2)

FLOAT(bf16)
NATIVE_FLOAT(f16)
NATIVE_FLOAT(f32)
NATIVE_FLOAT(f64)

SAME(f32_to_f16, f32, f16, f16(a))
SAME(f32_to_bf16, f32, bf16, bf16(a))
SAME(f64_to_f16, f64, f16, f16(a))
SAME(mixed_f16, f16, f32, __builtin_fmaf(f32(a), -f32(b), f32(c) * 3.0f))
SAME(ldexp_f32, f32, f32, __builtin_ldexpf(a, i32(to_word(b) % 601) - 300))
SAME(ldexp_f64, f64, f64, __builtin_ldexp(a, i32(to_word(b) % 4401) - 2200))

using f16x2 = Vector<f16, 2>;
using f32x2 = Vector<f32, 2>;
using i16x2 = Vector<i16, 2>;
using u16x2 = Vector<u16, 2>;
using u8x4 = Vector<u8, 4>;
SAME(packed_f16, f16x2, f16x2, f16x2{fused(a.y, f16(-b.x), c.x), fused(a.x, f16(-b.y), c.y)} * b.xx)
SAME(packed_constant_f16, f16x2, f16x2, a.yx + f16(1))
SAME(packed_f32, f32x2, f32x2, __builtin_elementwise_fma(a.yx, -b, c) * b.xx + 1.0f)
SAME(packed_u16, u16x2, u16x2, (a * b.yx + c - u16(3)) << (b & u16(15)) >> u16(2))
SAME(packed_i16, i16x2, i16x2, __builtin_elementwise_max(a, b) >> (c & i16(15)))
SAME(packed_u8, u8x4, u8x4, (a + b.wzyx) * c.xxzy)

// The GPU's side is ocml, and the host's its libm in f64. The bounds are OpenCL's.
#define UNARY(function, ulps)                                                                      \
  LIBRARY(function, f32, f32)                                                                      \
  LIBRARY(function, f64, f64)                                                                      \
  NEAR(function##_f32, ulps, f32, f32, MATH(function, f32, a))                                     \
  NEAR(function##_f64, ulps, f64, f64, MATH(function, f64, a))

UNARY(exp, 3)
UNARY(log, 3)
UNARY(sin, 4)
UNARY(cos, 4)
UNARY(tanh, 5)
UNARY(erf, 16)
UNARY(log1p, 2)
LIBRARY(pow, f32, f32, f32)
LIBRARY(pow, f64, f64, f64)
NEAR(pow_f32, 16, f32, f32, MATH(pow, f32, a, b))
NEAR(pow_f64, 16, f64, f64, MATH(pow, f64, a, b))

// Indexing by data puts a large array in scratch, and a small one in indexed registers.
template <int N> DEVICE u32 shuffle(u32 a, u32 b) {
  u32 table[N];
  for (int i = 0; i < N; i++)
    table[i] = a * i + b;
  table[a % N] = 5;
  return table[b % N] ^ table[(a + b) % N];
}
SAME(scratch_array, u32, u32, shuffle<200>(a, b))
SAME(register_array, u32, u32, shuffle<16>(a, b))

DEVICE __attribute__((noinline)) static u32 recurse(u32 depth, u32 *total) {
  u32 local = depth;
  if (depth > 0)
    *total += recurse(depth - 1, &local) * 3;
  return local + 1;
}
DEVICE static u32 call(u32 a, u32 b) { return recurse(a % 5, &b) + b; }
SAME(calls, u32, u32, call(a, b))

DEVICE static u32 collatz_steps(u32 n) {
  u32 steps = 0;
  for (; n > 1; steps++)
    n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}
SAME(divergent_loop, u32, u32, collatz_steps(a % 1000))
