// Runs a pointwise expression on values in registers, rounding where the single ops would.

#include "elementwise/functions.h"
#include "prelude/float_type.h"
#include "prelude/vector.h"

template <u32 N> using Values = Array<f32, N>;

template <u32 N, class F> DEVICE void update(Values<N> &x, F value) {
  UNROLL
  for (u32 i = 0; i < N; i++)
    x[i] = value(i);
}

template <u32 N> DEVICE void round_to(u32 dtype, Values<N> &x) {
  with_float_type(dtype, [&](auto type) {
    auto rounded = Vector<decltype(type), N>::rounded([&](u32 i) { return x[i]; });
    update(x, [&](u32 i) { return rounded.wide(i); });
  });
}

template <u32 N> DEVICE void run_affine(const ExprStep &step, Values<N> &x) {
  f32 factor = from_scalar<f32>(step.scalars[0]), addend = from_scalar<f32>(step.scalars[1]);
  update(x, [&](u32 i) { return x[i] * factor + addend; });
}

template <Unary OP, u32 N> DEVICE void run_function(const ExprStep &step, Values<N> &x) {
  constexpr bool ROUGH_FOR_HALVES =
      OP == Unary::Gelu || OP == Unary::GeluErf || OP == Unary::Sigmoid || OP == Unary::Silu;
  if (ROUGH_FOR_HALVES && DType(step.dtype) != DType::F32)
    update(x, [&](u32 i) { return of_number<OP, f16>(x[i], 0); });
  else
    update(x, [&](u32 i) { return of_number<OP, f32>(x[i], 0); });
}

// The host fuses only these.
template <u32 N> DEVICE void run_unary(const ExprStep &step, Values<N> &x) {
  switch (Unary(step.op)) {
  case Unary::Abs: return run_function<Unary::Abs>(step, x);
  case Unary::Exp: return run_function<Unary::Exp>(step, x);
  case Unary::Gelu: return run_function<Unary::Gelu>(step, x);
  case Unary::GeluErf: return run_function<Unary::GeluErf>(step, x);
  case Unary::Neg: return run_function<Unary::Neg>(step, x);
  case Unary::Recip: return run_function<Unary::Recip>(step, x);
  case Unary::Relu: return run_function<Unary::Relu>(step, x);
  case Unary::Sigmoid: return run_function<Unary::Sigmoid>(step, x);
  case Unary::Silu: return run_function<Unary::Silu>(step, x);
  case Unary::Sqr: return run_function<Unary::Sqr>(step, x);
  case Unary::Sqrt: return run_function<Unary::Sqrt>(step, x);
  case Unary::Tanh: return run_function<Unary::Tanh>(step, x);
  default: return run_affine(step, x);
  }
}

template <u32 N> DEVICE void run_binary(const ExprStep &step, Values<N> &x, Values<N> y) {
  if (step.form == STEP_SWAPPED) {
    Values<N> other = y;
    y = x, x = other;
  }
  auto apply = [&](Binary op) { update(x, [&](u32 i) { return arithmetic(op, x[i], y[i]); }); };
  switch (Binary(step.op)) {
  case Binary::Add: return apply(Binary::Add);
  case Binary::Sub: return apply(Binary::Sub);
  case Binary::Mul: return apply(Binary::Mul);
  case Binary::Div: return apply(Binary::Div);
  case Binary::Minimum: return apply(Binary::Minimum);
  default: return apply(Binary::Maximum);
  }
}

// The expression starts from the first input, and each binary step takes the next.
template <u32 N>
DEVICE Values<N> run_expr(const Expr &expr, Array<Values<N>, MAX_EXPR_INPUTS> inputs) {
  Values<N> x = inputs[0];
  ROLLED
  for (u32 s = 0; s < expr.length; s++) {
    ExprStep step = expr.steps[s];
    if (step.form == STEP_UNARY) {
      run_unary(step, x);
    } else if (step.form != STEP_CAST) {
      run_binary(step, x, inputs[1]);
      UNROLL
      for (u32 i = 2; i < MAX_EXPR_INPUTS; i++)
        inputs[i - 1] = inputs[i];
    }
    round_to(step.dtype, x);
  }
  return x;
}
