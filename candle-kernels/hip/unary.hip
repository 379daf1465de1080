// Functions of one element. CUDA counterparts: unary.cu and affine.cu.

#include "elementwise.h"
#include "map.h"

template <Unary OP, class T> DEVICE void unary(const MapArgs &args, u32 block) {
  Wide<T> first = widen(from_scalar<T>(args.scalars[0]));
  Wide<T> second = widen(from_scalar<T>(args.scalars[1]));
  map_packed<T, T>(args, block, [&](auto out, auto x) {
    if constexpr (OP == Unary::Affine) {
      // The product is rounded to T before the sum, as on the CPU.
      auto product = out.rounded([&](u32 i) { return multiply(x.wide(i), first); });
      return out.rounded([&](u32 i) { return add(product.wide(i), second); });
    } else {
      return out.rounded([&](u32 i) { return of_number<OP, T>(x.wide(i), first); });
    }
  });
}
