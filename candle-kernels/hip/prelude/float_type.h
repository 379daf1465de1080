// A float type chosen at run time, where a kernel for each would not pay.

#include "prelude/types.h"

// Calls `use` with a value of the type, which is f32, f16 or bf16.
template <class F> DEVICE void with_float_type(u32 dtype, F use) {
  if (DType(dtype) == DType::F32)
    use(f32());
  else if (DType(dtype) == DType::F16)
    use(f16());
  else
    use(bf16());
}
