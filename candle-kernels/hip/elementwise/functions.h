// The functions of one and of two elements, which single ops and fused expressions share.

#include "prelude/types.h"

// The logarithm of the tail is a minimax polynomial, which falls all the way to infinity. Up
// to 5.6, where f32's `erf` reaches 1, the tail is off by at most a tenth of f16's rounding.
DEVICE f32 rough_normcdf(f32 x) {
  constexpr f32 TERMS[] = {5.7519859e-5f,
                           -9.0278739e-4f,
                           8.4144731e-3f,
                           -5.3797066e-2f,
                           -4.5860448e-1f,
                           -1.1512009f,
                           -1};
  f32 power = -1.6007649e-6f;
  UNROLL
  for (f32 term : TERMS)
    power = fma(power, fabs(x), term);
  return x < 0 ? rough_exp2(power) : 1 - rough_exp2(power);
}

template <Unary OP, class T> DEVICE Wide<T> of_float(Wide<T> x, Wide<T> parameter) {
  using W = Wide<T>;
  constexpr W SQRT_HALF = 0.70710678118654752440, SQRT_TWO_OVER_PI = 0.79788456080286535588;
  switch (OP) {
  case Unary::Ceil: return ceil(x);
  case Unary::Cos: return cos(x);
  case Unary::Elu: return x >= 0 ? x : (exp(x) - 1) * parameter;
  case Unary::Erf: return erf(x);
  case Unary::Exp: return exp(x);
  case Unary::Floor: return floor(x);
  case Unary::Gelu:
    // (1 + tanh u) / 2 is the sigmoid of 2u, which is cheaper but rounds unlike the CPU's f32.
    if constexpr (is_small_float<T>) {
      constexpr f32 SCALE = -2 * 1.44269504 * SQRT_TWO_OVER_PI;
      return x * rough_reciprocal(1 + rough_exp2(x * fma(x * x, SCALE * 0.044715f, SCALE)));
    } else {
      return W(0.5) * x * (1 + tanh(SQRT_TWO_OVER_PI * x * (1 + W(0.044715) * x * x)));
    }
  case Unary::GeluErf:
    if constexpr (is_small_float<T>)
      return x * rough_normcdf(x);
    else
      return (erf(x * SQRT_HALF) + 1) * W(0.5) * x;
  case Unary::Log: return log(x);
  case Unary::Neg: return -x;
  case Unary::Normcdf: return erfc(x * -SQRT_HALF) * W(0.5);
  case Unary::Powf: return pow(x, parameter);
  case Unary::Recip: return 1 / x;
  case Unary::Round: return round(x);
  case Unary::Sigmoid: return divide_for<T>(1, 1 + exp_for<T>(-x));
  case Unary::Silu: return divide_for<T>(x, 1 + exp_for<T>(-x));
  case Unary::Sin: return sin(x);
  case Unary::Sqr: return x * x;
  case Unary::Sqrt: return sqrt(x);
  default: return tanh(x);
  }
}

// Beyond 40 the slope of either GELU is zero or one, and powers of the input may overflow.
template <Unary OP, class T> DEVICE f32 slope_of(f32 x) {
  auto sigmoid = [](f32 x) { return divide_for<T>(1, 1 + exp_for<T>(-x)); };
  if constexpr (OP == Unary::SiluSlope)
    return sigmoid(x) * fma(x, 1 - sigmoid(x), 1.0f);
  x = x > 40 ? 40 : x < -40 ? -40 : x;
  if constexpr (OP == Unary::GeluErfSlope) {
    f32 share = is_half<T> ? rough_normcdf(x) : erfc(x * -0.70710678f) * 0.5f;
    return fma(x * 0.39894228f, exp_for<T>(x * x * -0.5f), share);
  }
  constexpr f32 SCALE = 2 * 0.79788456f, CUBIC = SCALE * 0.044715f;
  f32 share = sigmoid(x * fma(x * x, CUBIC, SCALE));
  return fma(x * fma(x * x, 3 * CUBIC, SCALE), share * (1 - share), share);
}

template <Unary OP, class T> DEVICE Wide<T> of_number(Wide<T> x, Wide<T> parameter) {
  using W = Wide<T>;
  if constexpr (OP == Unary::Abs && is_float<T>)
    return fabs(x);
  else if constexpr (OP == Unary::Abs)
    return x > 0 || !is_signed<T> ? x : subtract(W(0), x);
  else if constexpr (OP == Unary::Relu)
    return x <= 0 ? W(0) : x;
  else if constexpr (OP == Unary::Sign)
    return W(int(x > 0) - int(W(0) > x));
  else if constexpr (OP == Unary::GeluSlope || OP == Unary::GeluErfSlope || OP == Unary::SiluSlope)
    return slope_of<OP, T>(x);
  else
    return of_float<OP, T>(x, parameter);
}

// With the op's scalars, as the bits of values of its wide type.
template <Unary OP, class T> DEVICE Wide<T> apply_unary(Wide<T> x, u64 first, u64 second) {
  using W = Wide<T>;
  if constexpr (OP == Unary::Affine)
    return add(multiply(x, from_scalar<W>(first)), from_scalar<W>(second));
  else
    return of_number<OP, T>(x, from_scalar<W>(first));
}

// An integer over 0 is 0, and the lowest one over -1 wraps.
template <class W> DEVICE W divide(W a, W b) {
  if constexpr (is_float<W>)
    return a / b;
  else
    return b == 0 ? W(0) : is_signed<W> && b == W(-1) ? subtract(W(0), a) : W(a / b);
}

// Minimum and maximum are NaN if either operand is.
template <class W> DEVICE W arithmetic(Binary op, W a, W b) {
  switch (op) {
  case Binary::Add: return add(a, b);
  case Binary::Sub: return subtract(a, b);
  case Binary::Mul: return multiply(a, b);
  case Binary::Div: return divide(a, b);
  case Binary::Minimum: return a > b || b != b ? b : a;
  default: return a < b || b != b ? b : a;
  }
}

template <class W> DEVICE u8 holds(Compare op, W a, W b) {
  switch (op) {
  case Compare::Eq: return a == b;
  case Compare::Ne: return a != b;
  case Compare::Lt: return a < b;
  default: return a <= b;
  }
}
