// The gradients of softmax, RMS norm and layer norm, by their input. They have no CUDA counterpart.

#include "reduce/normalizer.h"
#include "reduce/row.h"

// A thread's part of a row, and of its gradient.
template <Normalize OP, class T, u32 N, u32 HELD> struct RowPair {
  using P = Vector<T, N>;
  Row<T, N, HELD, false> values, gradients;
  const T *scale;

  // Calls `visit(values, gradients, scale, position)`.
  template <class F> DEVICE void for_each(F visit) const {
    auto scale_at = [&](u32 at) {
      return OP == Normalize::Softmax ? no_scale<P>() : P::load(scale + at);
    };
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      if (u32 at = values.first + h * values.step; at < values.end)
        visit(values.held[h], gradients.held[h], scale_at(at), at);
    UNROLL_BY(2)
    for (u32 at = values.first + HELD * values.step; at < values.end; at += values.step)
      visit(P::load(values.src + at), P::load(gradients.src + at), scale_at(at), at);
  }

  template <class Take> DEVICE SumPair<T> add_up(Take take) const {
    SumPair<T> sums = {};
    for_each([&](P x, P gradient, P scale, u32) {
      UNROLL
      for (u32 j = 0; j < N; j++)
        take(sums, x.wide(j), gradient.wide(j) * scale.wide(j));
    });
    return reduce_along<BLOCK>(sums, values.step / N, Each<Plus>());
  }
};

template <Normalize OP, class T, u32 N, u32 HELD>
DEVICE void backward_rows(const NormalizeBackwardArgs &args, u64 block) {
  u32 lanes = 1 << args.lanes_shift, lane = thread_index() & (lanes - 1);
  u64 index = global_thread(block) >> args.lanes_shift, start = index * args.length;
  u32 length = index < args.rows ? args.length : 0;
  RowPair<OP, T, N, HELD> rows{{typed<T>(args.values) + start, length, lane, lanes},
                               {typed<T>(args.gradients) + start, length, lane, lanes},
                               typed<T>(args.scale)};
  NormalizerSlope<OP, T> slope(rows, args.length, args.epsilon);
  rows.for_each([&](auto x, auto gradient, auto scale, u32 at) {
    slope.of(x, gradient, scale).store(typed<T>(args.dst) + start + at);
  });
}

template <NormalizeBackward OP, class T>
DEVICE void normalize_backward(const NormalizeBackwardArgs &args, u64 block) {
  backward_rows<Normalize(OP), T, VECTOR_SIZE<T>, NORMALIZE_VECTORS_PER_THREAD>(args, block);
}

template <NormalizeBackward OP, class T>
DEVICE void normalize_backward_unaligned(const NormalizeBackwardArgs &args, u64 block) {
  backward_rows<Normalize(OP), T, 1, NORMALIZE_VECTORS_PER_THREAD>(args, block);
}
