// A pointwise expression on floats as one pass over memory.

#include "elementwise/elementwise.h"
#include "elementwise/expr.h"

// `prepare(position, x)` gives what stands for the element of the first input in that vector.
template <u32 N, u32 COUNT, class F>
DEVICE void run_over_tensor(const ExprArgs &args, u32 block, F prepare) {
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

  update(inputs[0], [&](u32 i) {
    return prepare(share.first + (share.has(i / N) ? i / N * BLOCK * N : 0), inputs[0][i]);
  });
  Values<N *COUNT> results = run_expr(args.expr, inputs);
  auto vectors = bit_cast<Array<Values<N>, COUNT>>(results);
  with_float_type(args.dst_type, [&](auto type) {
    auto round = [](auto out, const Values<N> &x) {
      return out.rounded([&](u32 i) { return x[i]; });
    };
    share.template store<decltype(type)>(args.dst, round, vectors);
  });
}
