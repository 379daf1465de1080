// Functions of one element. CUDA counterparts: unary.cu and affine.cu.

#include "elementwise/elementwise.h"
#include "elementwise/functions.h"

template <Unary OP, class T> DEVICE void unary(const ElementwiseArgs &args, u32 block) {
  Wide<T> first = from_scalar<Wide<T>>(args.scalars[0]);
  Wide<T> second = from_scalar<Wide<T>>(args.scalars[1]);
  elementwise_vectorized<T, T>(args, block, [&](auto out, auto x) {
    if constexpr (OP == Unary::Affine) {
      return out.rounded([&](u32 i) { return add(multiply(x.wide(i), first), second); });
    } else {
      return out.rounded([&](u32 i) { return of_number<OP, T>(x.wide(i), first); });
    }
  });
}
