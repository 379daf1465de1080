// The kernel that interprets a pointwise expression. It has no CUDA counterpart.

#include "elementwise/expr_pass.h"

template <ExprAccess HOW, class> DEVICE void expr(const ExprArgs &args, u32 block) {
  auto as_it_is = [](u32, f32 x) { return x; };
  if constexpr (HOW == ExprAccess::Vectorized)
    run_over_tensor<EXPR_VECTOR_SIZE, VECTORS_PER_THREAD>(args, block, as_it_is);
  else
    run_over_tensor<1, ELEMENTS_PER_THREAD>(args, block, as_it_is);
}
