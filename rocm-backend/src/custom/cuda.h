// CUDA's names over HIP. A warp has 32 lanes on every GPU, so a wave of 64 holds two, and each
// function here keeps to its caller's half. A wave's lanes run in step, so masks only filter votes.

#pragma once

#include <candle_standard.h>

namespace candle_cuda {

__device__ inline int wave_lane() {
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
}

template <class T> __device__ inline T of_lane(T value, int lane) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  for (int &word : words)
    word = __builtin_amdgcn_ds_bpermute(lane * 4, word);
  __builtin_memcpy((void *)&value, words, sizeof(T));
  return value;
}

template <class T> __device__ inline T shuffle(unsigned, T value, int from, int width = 32) {
  return of_lane(value, (wave_lane() & -width) + (from & (width - 1)));
}

template <class T> __device__ inline T shuffle_up(unsigned, T value, unsigned by, int width = 32) {
  unsigned lane = wave_lane();
  return of_lane(value, (lane & (width - 1)) >= by ? lane - by : lane);
}

template <class T>
__device__ inline T shuffle_down(unsigned, T value, unsigned by, int width = 32) {
  unsigned lane = wave_lane();
  return of_lane(value, (lane & (width - 1)) + by < unsigned(width) ? lane + by : lane);
}

// A lane may read an earlier group of `width`, but not a later one.
template <class T> __device__ inline T shuffle_xor(unsigned, T value, int bits, int width = 32) {
  int lane = wave_lane(), other = lane ^ (bits & 31);
  return of_lane(value, other < (lane & -width) + width ? other : lane);
}

__device__ inline unsigned ballot(unsigned mask, int holds) {
  return unsigned(__ballot(holds) >> (wave_lane() & 32)) & mask;
}
__device__ inline int any(unsigned mask, int holds) { return ballot(mask, holds) != 0; }
__device__ inline int all(unsigned mask, int holds) { return ballot(mask, !holds) == 0; }
__device__ inline unsigned active() { return ballot(~0u, 1); }

__device__ inline void sync_warp(unsigned = ~0u) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

__device__ inline int dot_bytes(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += (signed char)(a >> shift) * (signed char)(b >> shift);
  return sum;
}
__device__ inline unsigned dot_bytes(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += (a >> shift & 255) * (b >> shift & 255);
  return sum;
}

} // namespace candle_cuda

// Macros, because HIP has some of these names with 64-bit masks, depending on its version.
#define warpSize 32
#define __shfl_sync candle_cuda::shuffle
#define __shfl_up_sync candle_cuda::shuffle_up
#define __shfl_down_sync candle_cuda::shuffle_down
#define __shfl_xor_sync candle_cuda::shuffle_xor
#define __ballot_sync candle_cuda::ballot
#define __any_sync candle_cuda::any
#define __all_sync candle_cuda::all
#define __activemask candle_cuda::active
#define __syncwarp candle_cuda::sync_warp
#define __dp4a candle_cuda::dot_bytes
#define __trap __builtin_trap
#define __grid_constant__
