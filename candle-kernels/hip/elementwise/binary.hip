// Arithmetic on, and comparisons of, two elements. CUDA counterpart: binary.cu.

#include "elementwise/elementwise.h"
#include "elementwise/functions.h"

template <class W> DEVICE u8 holds(Compare op, W a, W b) {
  switch (op) {
  case Compare::Eq: return a == b;
  case Compare::Ne: return a != b;
  case Compare::Lt: return a < b;
  default: return a <= b;
  }
}

template <bool VECTORIZED, class T>
DEVICE void map_arithmetic(Binary op, const ElementwiseArgs &args, u32 block) {
  elementwise<VECTORIZED, T, T, T>(args, block, [&](auto out, auto a, auto b) {
    return out.rounded([&](u32 i) { return arithmetic(op, a.wide(i), b.wide(i)); });
  });
}

template <bool VECTORIZED, class T>
DEVICE void map_comparison(Compare op, const ElementwiseArgs &args, u32 block) {
  elementwise<VECTORIZED, u8, T, T>(args, block, [&](auto out, auto a, auto b) {
    return out.of([&](u32 i) { return holds(op, a.wide(i), b.wide(i)); });
  });
}

template <Binary OP, class T> DEVICE void binary(const ElementwiseArgs &args, u32 block) {
  map_arithmetic<true, T>(OP, args, block);
}

template <AnyOp, class T> DEVICE void binary_strided(const ElementwiseArgs &args, u32 block) {
  map_arithmetic<false, T>(Binary(args.op), args, block);
}

template <Compare OP, class T> DEVICE void compare(const ElementwiseArgs &args, u32 block) {
  map_comparison<true, T>(OP, args, block);
}

template <AnyOp, class T> DEVICE void compare_strided(const ElementwiseArgs &args, u32 block) {
  map_comparison<false, T>(Compare(args.op), args, block);
}
