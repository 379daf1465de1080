// Small GEMMs with float weights, and the ops after them. It has no CUDA counterpart.

#include "matmul/gemm_small.h"

template <Floats, class T> DEVICE void gemm_small_short(const LinearArgs &args, u32 block) {
  run_gemm_small<T, GEMM_SMALL_TILE / 2, FloatWeights<T>>(args, block, NoTail());
}

template <Floats, class T> DEVICE void gemm_small_tall(const LinearArgs &args, u32 block) {
  run_gemm_small<T, GEMM_SMALL_TILE, FloatWeights<T>>(args, block, NoTail());
}
