// Horizontal fusion: independent pointwise expressions, each too small to be worth a launch. A
// thread takes one element. It has no CUDA counterpart.

#include "elementwise/expr.h"
#include "prelude/index.h"

template <MultiTensor, class> DEVICE void multi_tensor(const MultiTensorArgs &args, u32 block) {
  u32 position = divmod(block, args.blocks_per_job) * BLOCK + thread_index();
  const MultiTensorJob &job = args.jobs[block];
  if (position >= job.count)
    return;
  Array<Values<1>, MAX_EXPR_INPUTS> inputs = {};
  UNROLL
  for (u32 k = 0; k < MAX_EXPR_INPUTS; k++)
    if (PeriodicInput input = job.inputs[k]; input.data)
      with_float_type(input.dtype, [&](auto type) {
        u32 rounds = position;
        inputs[k][0] = widen(typed<decltype(type)>(input.data)[divmod(rounds, input.period)]);
      });
  f32 result = run_expr(job.expr, inputs)[0];
  with_float_type(job.dst_type, [&](auto type) {
    typed<decltype(type)>(job.dst)[position] = narrow<decltype(type)>(result);
  });
}
