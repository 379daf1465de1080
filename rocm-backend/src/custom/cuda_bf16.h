// CUDA's bf16 types. Only later releases of hiprtc have HIP's, so these stand alone.

#pragma once

namespace candle_cuda {

// Arithmetic goes through the conversion to float.
struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  __device__ bfloat16(float x) {
    unsigned word = __float_as_uint(x);
    bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
  __device__ bfloat16 &operator+=(float x) { return *this = *this + x; }
  __device__ bfloat16 &operator-=(float x) { return *this = *this - x; }
  __device__ bfloat16 &operator*=(float x) { return *this = *this * x; }
  __device__ bfloat16 &operator/=(float x) { return *this = *this / x; }
};

struct alignas(4) bfloat162 {
  bfloat16 x, y;
};

__device__ inline bfloat16 __hadd(bfloat16 a, bfloat16 b) { return a + b; }
__device__ inline bfloat16 __hsub(bfloat16 a, bfloat16 b) { return a - b; }
__device__ inline bfloat16 __hmul(bfloat16 a, bfloat16 b) { return a * b; }
__device__ inline bfloat16 __hdiv(bfloat16 a, bfloat16 b) { return a / b; }
__device__ inline bfloat16 __hfma(bfloat16 a, bfloat16 b, bfloat16 c) { return fmaf(a, b, c); }

__device__ inline bfloat16 narrowed(float x) { return x; }
__device__ inline float widened(bfloat16 x) { return x; }
__device__ inline bfloat162 narrowed_pair(float x, float y) { return {x, y}; }
__device__ inline bfloat162 narrowed_pair(float2 pair) { return {pair.x, pair.y}; }
__device__ inline float2 widened_pair(bfloat162 pair) { return make_float2(pair.x, pair.y); }

} // namespace candle_cuda

typedef candle_cuda::bfloat16 __nv_bfloat16, nv_bfloat16;
typedef candle_cuda::bfloat162 __nv_bfloat162, nv_bfloat162;

#define __float2bfloat16 candle_cuda::narrowed
#define __float2bfloat16_rn candle_cuda::narrowed
#define __bfloat162float candle_cuda::widened
#define __floats2bfloat162_rn candle_cuda::narrowed_pair
#define __float22bfloat162_rn candle_cuda::narrowed_pair
#define __bfloat1622float2 candle_cuda::widened_pair
