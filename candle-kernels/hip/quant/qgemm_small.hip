// GEMM of a short prompt or a small batch with quantized weights, and the ops after them.
// CUDA counterpart: mmq_gguf/.

#define WAVES_PER_SIMD 2
#include "quant/qgemm_small.h"

template <Quantized FORMAT, class>
DEVICE void qgemm_small_short(const LinearArgs &args, u32 block) {
  run_gemm_small<f16, GEMM_SMALL_TILE / 2, QuantizedWeights<Unit<FORMAT>>>(args, block, NoTail());
}

template <Quantized FORMAT, class> DEVICE void qgemm_small_tall(const LinearArgs &args, u32 block) {
  run_gemm_small<f16, GEMM_SMALL_TILE, QuantizedWeights<Unit<FORMAT>>>(args, block, NoTail());
}
