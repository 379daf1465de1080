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
