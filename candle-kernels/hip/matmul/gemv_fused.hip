#include "matmul/gemv_fused.h"

template <Quantized FORMAT, class> DEVICE void qgemv_fused(const LinearArgs &args, u32 block) {
  run_gemv_fused<QuantizedUnit<Unit<FORMAT>>>(args, block, NoTail());
}

template <Floats, class T> DEVICE void gemv_fused(const LinearArgs &args, u32 block) {
  run_gemv_fused<FloatUnit<T>>(args, block, NoTail());
}
