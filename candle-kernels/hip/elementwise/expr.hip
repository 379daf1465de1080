// A pointwise expression on floats as one pass over memory. It has no CUDA counterpart.

#include "elementwise/elementwise.h"
#include "elementwise/expr.h"

template <u32 N, u32 COUNT> DEVICE void run_over_tensor(const ExprArgs &args, u32 block) {
  Share<N, COUNT> share = {(block * BLOCK * COUNT + thread_index()) * N, args.count};
  if (!share.has(0))
    return;

  // Nothing is converted until all the loads are in flight.
  Array<Vector<f32, N>, COUNT> words[MAX_EXPR_INPUTS] = {};
  UNROLL
  for (u32 k = 0; k < MAX_EXPR_INPUTS; k++) {
    if (k >= args.input_count)
      continue;
    if (DType(args.input_types[k]) == DType::F32) {
      words[k] = share.template load<f32>(args.inputs[k]);
      continue;
    }
    auto halves = share.template load<f16>(args.inputs[k]);
    UNROLL
    for (u32 i = 0; i < N * COUNT; i += least(N, 2u))
      words[k][i / N].words[i % N / 2] = halves[i / N].words[i % N / 2];
  }

  Array<Values<N * COUNT>, MAX_EXPR_INPUTS> inputs = {};
  UNROLL
  for (u32 k = 0; k < MAX_EXPR_INPUTS; k++) {
    if (k < args.input_count)
      with_float_type(args.input_types[k], [&](auto type) {
        using T = decltype(type);
        update(inputs[k], [&](u32 i) {
          return bit_cast<Vector<T, N * 4 / sizeof(T)>>(words[k][i / N]).wide(i % N);
        });
      });
  }

  Values<N *COUNT> results = run_expr(args.expr, inputs);
  auto vectors = bit_cast<Array<Values<N>, COUNT>>(results);
  with_float_type(args.dst_type, [&](auto type) {
    auto round = [](auto out, const Values<N> &x) {
      return out.rounded([&](u32 i) { return x[i]; });
    };
    share.template store<decltype(type)>(args.dst, round, vectors);
  });
}

template <ExprAccess HOW, class> DEVICE void expr(const ExprArgs &args, u32 block) {
  if constexpr (HOW == ExprAccess::Vectorized)
    run_over_tensor<EXPR_VECTOR_SIZE, VECTORS_PER_THREAD>(args, block);
  else
    run_over_tensor<1, ELEMENTS_PER_THREAD>(args, block);
}
