// The elementwise ops that follow a convolution, run on its sums before they are stored.

#include "elementwise/expr.h"
#include "prelude/index.h"

// Rounds to the convolution's type first. `load(arg)` gives the values of an input.
template <u32 N, class F>
DEVICE Values<N> run_epilogue(const ConvOutput &output, Values<N> x, F load) {
  round_to(output.dtype, x);
  const ConvEpilogueArg *arg = output.args;
  ROLLED
  for (u32 s = 0; s < output.epilogue.length; s++) {
    ExprStep step = output.epilogue.steps[s];
    if (step.form == STEP_UNARY)
      run_unary(step, x);
    else if (step.form != STEP_CAST)
      run_binary(step, x, load(*arg++));
    round_to(step.dtype, x);
  }
  return x;
}

// Value i is at `offset(i)`.
template <u32 N, class F> DEVICE Values<N> load_each(const ConvEpilogueArg &arg, F offset) {
  Values<N> x;
  with_float_type(arg.dtype, [&](auto type) {
    update(x, [&](u32 i) { return widen(typed<decltype(type)>(arg.data)[offset(i)]); });
  });
  return x;
}
