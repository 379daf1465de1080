// The elementwise ops that follow a convolution, run on its sums before they are stored.
//
// Each rounds as the single op would. They are few and of fixed kinds, since an interpreter of any
// expression would take longer than a shallow convolution itself.

#include "elementwise/expr.h"
#include "prelude/index.h"

// A sum, difference or product with a channel's value is `factor * x + addend`, exactly.
struct alignas(8) ChannelTerms {
  f32 factor, addend;
};

DEVICE ChannelTerms terms_of(const ConvChannelStep &step, u32 channel) {
  f32 value;
  with_float_type(step.dtype, [&](auto type) {
    value = widen(typed<decltype(type)>(step.data)[channel * step.stride]);
  });
  return step.multiplies ? ChannelTerms{value, -0.0f}
                         : ChannelTerms{step.signs[0], value * step.signs[1]};
}

template <class T, u32 N> DEVICE void round_as(Values<N> &x) {
  auto rounded = Vector<T, N>::rounded([&](u32 i) { return x[i]; });
  update(x, [&](u32 i) { return rounded.wide(i); });
}

template <Unary OP, class T, u32 N> DEVICE void activate(Values<N> &x) {
  update(x, [&](u32 i) { return of_number<OP, T>(x[i], 0); });
}

// Each RUN values are of one channel, whose terms `terms(step, run)` gives. `other(i)` is an
// element of the other operand. The results are still to be rounded.
template <class T, u32 RUN, u32 N, class Terms, class Other>
DEVICE Values<N> run_epilogue(const ConvOutput &output, Values<N> x, Terms terms, Other other) {
  ROLLED
  for (u32 s = 0; s < output.channel_step_count; s++) {
    if (output.rounded_inputs >> s & 1)
      round_as<T>(x);
    UNROLL
    for (u32 first = 0; first < N; first += RUN) {
      ChannelTerms own = terms(s, first / RUN);
      UNROLL
      for (u32 i = first; i < first + RUN; i++)
        x[i] = fma(x[i], own.factor, own.addend);
    }
  }
  ROLLED
  for (u32 s = 0; s < output.last_step_count; s++) {
    const ExprStep &step = output.last_steps[s];
    round_as<T>(x);
    if (step.form == STEP_UNARY) {
      switch (Unary(step.op)) {
      case Unary::Relu: activate<Unary::Relu, T>(x); break;
      case Unary::Silu: activate<Unary::Silu, T>(x); break;
      case Unary::Sigmoid: activate<Unary::Sigmoid, T>(x); break;
      case Unary::Gelu: activate<Unary::Gelu, T>(x); break;
      case Unary::GeluErf: activate<Unary::GeluErf, T>(x); break;
      default: run_affine(step, x);
      }
    } else if (Binary(step.op) == Binary::Mul) {
      update(x, [&](u32 i) { return x[i] * other(i); });
    } else {
      update(x, [&](u32 i) { return fma(x[i], output.signs[0], other(i) * output.signs[1]); });
    }
  }
  return x;
}
