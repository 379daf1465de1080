// All that differs by target: AMD's wave32 and wave64 GPUs, and NVIDIA's for timing.
// No HIP or C++ header is included, here or anywhere.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
using Address = void *;

#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define ROLLED UNROLL_BY(1)

#if defined(__CUDACC__)

#define DEVICE __device__ __forceinline__
#define SHARED __shared__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define ARGUMENT const __grid_constant__
#define LIBRARY_FUNCTION(name, parameters, ...)                                                    \
  DEVICE f32 name parameters(f32) { return ::name##f(__VA_ARGS__); }                               \
  DEVICE f64 name parameters(f64) { return ::name(__VA_ARGS__); }

constexpr u32 WAVE = 32;
constexpr u32 UNIT_SHARED_BYTES = 128 << 10;

DEVICE u32 thread_index() { return threadIdx.x; }
DEVICE u32 block_index() { return blockIdx.x; }
DEVICE void barrier() { __syncthreads(); }
DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

template <u32 MASK> DEVICE u32 word_of_lane_xor(u32 word) {
  return __shfl_xor_sync(~0u, word, MASK);
}

DEVICE f32 rough_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE f32 rough_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE f32 from_f16_bits(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
DEVICE u32 to_f16_pair(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
DEVICE u32 to_bf16_pair(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

template <class To, class From> DEVICE To bit_cast(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

#else

#define DEVICE __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))
#define KERNEL(threads)                                                                            \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void
#define ARGUMENT const
#define LIBRARY_FUNCTION(name, parameters, ...)                                                    \
  extern "C" __attribute__((device)) f32 __ocml_##name##_f32 parameters(f32);                      \
  extern "C" __attribute__((device)) f64 __ocml_##name##_f64 parameters(f64);                      \
  DEVICE f32 name parameters(f32) { return __ocml_##name##_f32(__VA_ARGS__); }                     \
  DEVICE f64 name parameters(f64) { return __ocml_##name##_f64(__VA_ARGS__); }

// Every gfx9 part has 64 lanes, not only CDNA. The blocks on a compute unit, or on RDNA a pair
// of them, share its LDS.
#if defined(__GFX8__) || defined(__GFX9__)
constexpr u32 WAVE = 64;
constexpr u32 UNIT_SHARED_BYTES = 64 << 10;
#else
constexpr u32 WAVE = 32;
constexpr u32 UNIT_SHARED_BYTES = 128 << 10;
#endif

template <class To, class From> DEVICE To bit_cast(const From &from) {
  return __builtin_bit_cast(To, from);
}

DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
DEVICE u32 multiply_high(u32 a, u32 b) { return u64(a) * b >> 32; }
DEVICE u64 multiply_high(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

// DPP and permlane stay in the ALU; swizzle and bpermute make a trip through the LDS unit.
template <u32 MASK> DEVICE u32 word_of_lane_xor(u32 word) {
#if defined(__GFX8__) || defined(__GFX9__)
  constexpr u32 QUAD_PERMUTATION = MASK == 1 ? 0xb1 : 0x4e;
  constexpr u32 SWIZZLE_XOR = (MASK & 31) << 10 | 0x1f;
  if constexpr (MASK <= 2)
    return __builtin_amdgcn_update_dpp(0u, word, QUAD_PERMUTATION, 0xf, 0xf, true);
  else if constexpr (MASK <= 16)
    return __builtin_amdgcn_ds_swizzle(word, SWIZZLE_XOR);
  else
    return __builtin_amdgcn_ds_bpermute((thread_index() % WAVE ^ MASK) * 4, word);
#else
  constexpr u32 ROW_XMASK = 0x160 | (MASK & 15);
  if constexpr (MASK < 16)
    return __builtin_amdgcn_update_dpp(0u, word, ROW_XMASK, 0xf, 0xf, true);
  else
    return __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xfedcba98, false, false);
#endif
}

DEVICE f32 rough_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
DEVICE f32 rough_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }

DEVICE f32 from_f16_bits(u16 bits) { return bit_cast<_Float16>(bits); }
DEVICE u32 to_f16_pair(f32 low, f32 high) {
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  return bit_cast<u32>(Pair{_Float16(low), _Float16(high)});
}
// By hand, because older compilers truncate where they should round.
DEVICE u32 to_bf16_pair(f32 low, f32 high) {
  auto round = [](f32 x) {
    u32 bits = bit_cast<u32>(x);
    return x != x ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1);
  };
  return __builtin_amdgcn_perm(round(high), round(low), 0x07060302);
}

#endif

#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
LIBRARY_FUNCTION(ceil, ONE, x)
LIBRARY_FUNCTION(cos, ONE, x)
LIBRARY_FUNCTION(erf, ONE, x)
LIBRARY_FUNCTION(erfc, ONE, x)
LIBRARY_FUNCTION(exp, ONE, x)
LIBRARY_FUNCTION(fabs, ONE, x)
LIBRARY_FUNCTION(floor, ONE, x)
LIBRARY_FUNCTION(log, ONE, x)
LIBRARY_FUNCTION(rint, ONE, x)
LIBRARY_FUNCTION(round, ONE, x)
LIBRARY_FUNCTION(sin, ONE, x)
LIBRARY_FUNCTION(sqrt, ONE, x)
LIBRARY_FUNCTION(tanh, ONE, x)
LIBRARY_FUNCTION(fmax, TWO, x, y)
LIBRARY_FUNCTION(pow, TWO, x, y)
LIBRARY_FUNCTION(fma, THREE, x, y, z)
