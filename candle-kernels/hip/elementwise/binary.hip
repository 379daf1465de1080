// Arithmetic on, and comparisons of, two elements. CUDA counterpart: binary.cu.

#include "elementwise/elementwise.h"
#include "elementwise/functions.h"

template <Access HOW, class T>
DEVICE void map_arithmetic(Binary op, const ElementwiseArgs &args, u32 block) {
  elementwise<HOW, T, T, T>(args, block, [&](auto out, auto a, auto b) {
    return out.rounded([&](u32 i) { return arithmetic(op, a.wide(i), b.wide(i)); });
  });
}

template <Access HOW, class T>
DEVICE void map_comparison(Compare op, const ElementwiseArgs &args, u32 block) {
  elementwise<HOW, u8, T, T>(args, block, [&](auto out, auto a, auto b) {
    return out.of([&](u32 i) { return holds(op, a.wide(i), b.wide(i)); });
  });
}

template <Binary OP, class T> DEVICE void binary(const ElementwiseArgs &args, u32 block) {
  map_arithmetic<Access::Vectorized, T>(OP, args, block);
}

template <AnyOp, class T> DEVICE void binary_strided(const ElementwiseArgs &args, u32 block) {
  map_arithmetic<Access::Strided, T>(Binary(args.op), args, block);
}

template <AnyOp, class T> DEVICE void binary_uneven(const ElementwiseArgs &args, u32 block) {
  map_arithmetic<Access::Uneven, T>(Binary(args.op), args, block);
}

template <Compare OP, class T> DEVICE void compare(const ElementwiseArgs &args, u32 block) {
  map_comparison<Access::Vectorized, T>(OP, args, block);
}

template <AnyOp, class T> DEVICE void compare_strided(const ElementwiseArgs &args, u32 block) {
  map_comparison<Access::Strided, T>(Compare(args.op), args, block);
}
