// Functions of one element. CUDA counterparts: unary.cu and affine.cu.

#include "elementwise/elementwise.h"
#include "elementwise/functions.h"

template <Unary OP, class T> DEVICE void unary(const ElementwiseArgs &args, u32 block) {
  elementwise_vectorized<T, T>(args, block, [&](auto out, auto x) {
    return out.rounded(
        [&](u32 i) { return apply_unary<OP, T>(x.wide(i), args.scalars[0], args.scalars[1]); });
  });
}
