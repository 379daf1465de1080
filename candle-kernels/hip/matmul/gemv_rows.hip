#include "matmul/gemv_rows.h"

template <Quantized FORMAT, class> DEVICE void qgemv_rows_4(const LinearArgs &args, u32 block) {
  run_gemv_rows<QuantizedUnit<Unit<FORMAT>>, 4>(args, block, NoTail());
}

template <Quantized FORMAT, class> DEVICE void qgemv_rows_8(const LinearArgs &args, u32 block) {
  run_gemv_rows<QuantizedUnit<Unit<FORMAT>>, 8>(args, block, NoTail());
}

template <Floats, class T> DEVICE void gemv_rows_4(const LinearArgs &args, u32 block) {
  run_gemv_rows<FloatUnit<T>, 4>(args, block, NoTail());
}

template <Floats, class T> DEVICE void gemv_rows_8(const LinearArgs &args, u32 block) {
  run_gemv_rows<FloatUnit<T>, 8>(args, block, NoTail());
}
