// Optimizers' steps, for many variables in a launch. Each byte is read once and written once. They
// have no CUDA counterpart.

#include "prelude/index.h"
#include "prelude/vector.h"

// A variable in a half type has a remainder: what rounding took off it, as a fraction of this.
template <class T> DEVICE f32 remainder_unit(f32 value) {
  constexpr f32 LEAST = same<T, f16> ? 0x1p-14f : 0, MOST = 0x1p127f;
  return least(MOST, fmax(fabs(value), LEAST)) * (same<T, f16> ? 0x1p-11f : 0x1p-8f);
}

template <Optimizer OP, class T, u32 N>
DEVICE void update(const OptimizerArgs &args, const OptimizerJob &job, u64 at) {
  using W = Wide<T>;
  constexpr bool HAS_MOMENTS = OP == Optimizer::AdamW;
  auto values = Vector<T, N>::load(typed<T>(job.values) + at);
  auto gradients = Vector<T, N>::load(typed<T>(job.gradients) + at);
  Vector<W, N> moments[2] = {};
  Vector<f16, N> remainders = {};
  UNROLL
  for (u32 i = 0; i < 2 && HAS_MOMENTS; i++)
    moments[i] = moments[i].load(typed<W>(job.moments[i]) + at);
  if constexpr (is_half<T>)
    remainders = remainders.load(typed<f16>(job.remainders) + at);

  auto scalar = [](u64 bits) { return from_scalar<W>(bits); };
  UNROLL
  for (u32 i = 0; i < 2 && HAS_MOMENTS; i++) {
    moments[i] = moments[i].of([&](u32 j) {
      W term = i == 0 ? gradients.wide(j) : gradients.wide(j) * gradients.wide(j);
      return moments[i][j] * scalar(args.betas[i]) + term * scalar(args.shares[i]);
    });
    moments[i].store(typed<W>(job.moments[i]) + at);
  }
  Array<W, N> next;
  UNROLL
  for (u32 j = 0; j < N; j++) {
    W value = values.wide(j), direction = gradients.wide(j);
    if constexpr (is_half<T>)
      value += remainders.wide(j) * remainder_unit<T>(value);
    if constexpr (HAS_MOMENTS) {
      W root = sqrt(moments[1][j] * scalar(args.corrections[1]));
      direction = moments[0][j] * scalar(args.corrections[0]) / (root + scalar(args.epsilon));
      value *= scalar(args.decay);
    }
    next[j] = value - direction * scalar(args.rate);
  }
  values = values.rounded([&](u32 j) { return next[j]; });
  values.store(typed<T>(job.values) + at);
  if constexpr (is_half<T>)
    remainders
        .rounded([&](u32 j) {
          f32 left = divide_for<T>(next[j] - values.wide(j), remainder_unit<T>(values.wide(j)));
          return fabs(left) < 2 ? left : 0;
        })
        .store(typed<f16>(job.remainders) + at);
}

template <Optimizer OP, class T> DEVICE void optimizer(const OptimizerArgs &args, u64 block) {
  constexpr u32 N = VECTOR_SIZE<Wide<T>>;
  u32 number = 0;
  UNROLL
  for (u32 half = MAX_OPTIMIZER_JOBS / 2; half > 0; half /= 2)
    number += block >= args.jobs[number + half].first_block ? half : 0;
  const OptimizerJob &job = args.jobs[number];
  u64 at = global_thread(block - job.first_block) * N;
  if (at + N <= job.count)
    return update<OP, T, N>(args, job, at);
  ROLLED
  for (; at < job.count; at++)
    update<OP, T, 1>(args, job, at);
}
