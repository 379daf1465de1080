// The elementwise ops that follow a matmul, run on its sums before they are stored.

#include "elementwise/expr.h"
#include "prelude/index.h"
#include "prelude/load_once.h"

template <u32 N> using EpilogueValues = Array<Values<N>, MAX_EXPR_INPUTS>;

// Makes `block` a number among that group's blocks.
DEVICE const GemmGroup &group_of(const LinearArgs &args, u32 &block) {
  u32 index = 0, first = 0;
  UNROLL
  for (u32 j = 1; j < MAX_GEMM_GROUPS; j++)
    if (block >= args.first_blocks[j])
      index = j, first = args.first_blocks[j];
  block -= first;
  request_arguments(args.groups[index]);
  return args.groups[index];
}

template <u32 N>
DEVICE EpilogueValues<N> load_epilogue_args(const GemmGroup &group, Array<u32, N> rows,
                                            u32 column) {
  EpilogueValues<N> epilogue_args = {};
  UNROLL
  for (u32 k = 0; k < MAX_EXPR_INPUTS; k++)
    if (EpilogueArg arg = group.epilogue_args[k]; arg.data)
      with_float_type(arg.dtype, [&](auto type) {
        update(epilogue_args[k], [&](u32 i) {
          u32 at = rows[i] * arg.row_stride + column * arg.column_stride;
          return widen(typed<decltype(type)>(arg.data)[at]);
        });
      });
  return epilogue_args;
}

// `products` has N sums with the group's first matrix, and then N with its second.
template <u32 N>
DEVICE Values<N> run_epilogue(const GemmGroup &group, u32 dtype, Values<2 * N> products,
                              EpilogueValues<N> epilogue_args) {
  round_to(dtype, products);
  UNROLL
  for (u32 k = 0; k < MAX_EXPR_INPUTS; k++)
    if (!group.epilogue_args[k].data)
      update(epilogue_args[k], [&](u32 i) {
        return group.epilogue_args[k].second_product ? +products[N + i] : +products[i];
      });
  return run_expr(group.epilogue, epilogue_args);
}

// A generated kernel goes on from each result: `tail(output, position, value)` says whether the
// result itself is stored.
struct NoTail {
  DEVICE bool operator()(u32, u32, f32) const { return true; }
};

// Rows past the last are dropped.
template <u32 N, class Tail>
DEVICE void store_results(const LinearArgs &args, const GemmGroup &group, Array<u32, N> rows,
                          u32 column, Values<N> results, Tail tail) {
  UNROLL
  for (u32 i = 0; i < N; i++) {
    u32 position = rows[i] * group.n + column;
    if (rows[i] < args.m && tail(group.output, position, results[i]))
      with_float_type(group.dst_type, [&](auto type) {
        typed<decltype(type)>(group.dst)[position] = narrow<decltype(type)>(results[i]);
      });
  }
}
