// The arithmetic of softmax and the norms, which their own kernels and generated ones share.

#include "prelude/group.h"

template <class P> DEVICE P no_scale() {
  return P::rounded([](u32) { return 1; });
}

// Adding -0 changes nothing, where +0 would change the sign of a zero.
template <class P> DEVICE P no_bias() {
  return P::rounded([](u32) { return -0.0f; });
}

template <Normalize OP, class T> struct Normalizer {
  using W = Wide<T>;
  // The row's highest element or its mean, and what the differences from that are multiplied by.
  W centre, factor;

  // `row.fold(first, take, combine)` goes over the whole row.
  template <class Row> DEVICE Normalizer(const Row &row, u32 length, f32 epsilon) {
    if constexpr (OP == Normalize::Softmax) {
      auto larger = [](W a, W b) { return fmax(a, b); };
      W top = centre = row.fold(lowest<W>(), larger, larger);
      auto take = [=](W sum, W x) { return sum + exp_for<T>(x - top); };
      factor = 1 / row.fold(W(0), take, Plus{});
    } else {
      W mean = centre = OP == Normalize::LayerNorm ? row.fold(W(0), Plus{}, Plus{}) / length : 0;
      auto take = [=](W sum, W x) { return fma(x - mean, x - mean, sum); };
      factor = 1 / sqrt(row.fold(W(0), take, Plus{}) / length + epsilon);
    }
  }

  template <class P> DEVICE P of(const P &x, const P &scale, const P &bias) const {
    return P::rounded([&](u32 j) {
      if constexpr (OP == Normalize::Softmax)
        return exp_for<T>(x.wide(j) - centre) * factor;
      W unit = (x.wide(j) - centre) * factor;
      return OP == Normalize::LayerNorm ? fma(unit, scale.wide(j), bias.wide(j))
                                        : unit * scale.wide(j);
    });
  }
};

template <class T> using SumPair = Array<Wide<T>, 2>;

// The gradient by a row's input. `x` is that input, or for softmax the result.
template <Normalize OP, class T> struct NormalizerSlope {
  using W = Wide<T>;
  // The gradient loses its mean, and its part along the centred row.
  W centre = 0, factor = 1, mean = 0, along = 0;

  // `rows.add_up(take)` calls `take(sums, x, scaled gradient)` all over the row.
  template <class Rows> DEVICE NormalizerSlope(const Rows &rows, u32 length, f32 epsilon) {
    if constexpr (OP == Normalize::LayerNorm) {
      auto sums = rows.add_up([](SumPair<T> &sums, W x, W g) { sums[0] += x, sums[1] += g; });
      centre = sums[0] / length, mean = sums[1] / length;
    }
    auto sums = rows.add_up([centre = centre](SumPair<T> &sums, W x, W g) {
      sums[0] = fma(x - centre, g, sums[0]);
      if constexpr (OP != Normalize::Softmax)
        sums[1] = fma(x - centre, x - centre, sums[1]);
    });
    if constexpr (OP == Normalize::Softmax) {
      mean = sums[0];
    } else {
      factor = 1 / sqrt(sums[1] / length + epsilon);
      along = sums[0] / length * factor * factor;
    }
  }

  template <class P> DEVICE P of(const P &x, const P &gradient, const P &scale) const {
    return P::rounded([&](u32 j) {
      W centred = gradient.wide(j) * scale.wide(j) - mean;
      if constexpr (OP == Normalize::Softmax)
        return x.wide(j) * centred;
      return fma(centre - x.wide(j), along, centred) * factor;
    });
  }
};
