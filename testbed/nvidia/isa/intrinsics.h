// Declarations, warps, lane exchange and conversions, for nvcc.

#define DEVICE __device__ __forceinline__
#define SHARED __shared__
#define SMALL_KERNEL(threads)                                                                      \
  extern "C" __global__ void __launch_bounds__(threads, threads > 256 ? 1 : 2)
#if defined(TWO_BLOCKS)
#define KERNEL SMALL_KERNEL
#else
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#endif
#define ARGUMENT const __grid_constant__
#define LIBRARY_FUNCTION(name, parameters, ...)                                                    \
  DEVICE f32 name parameters(f32) { return ::name##f(__VA_ARGS__); }                               \
  DEVICE f64 name parameters(f64) { return ::name(__VA_ARGS__); }

constexpr u32 WAVE = 32;
constexpr u32 UNIT_SHARED_BYTES = 128 << 10;

DEVICE u32 opaque(u32 word) { return word; }

DEVICE u32 thread_index() { return threadIdx.x; }
DEVICE u32 block_index() { return blockIdx.x; }
DEVICE void barrier() { __syncthreads(); }
DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

template <u32 MASK> DEVICE u32 word_of_lane_xor(u32 word) {
  return __shfl_xor_sync(~0u, word, MASK);
}

template <class T> DEVICE void add_atomically(T *to, T value) { atomicAdd(to, value); }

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
