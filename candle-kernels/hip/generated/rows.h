// What generated kernels are made of. A team of lanes takes one row of every op of a program, and
// keeps the ops' results in registers. Each op rounds, and each reduction adds up, as its own
// kernel does, so the bits are the same.

#include "elementwise/convert.h"
#include "elementwise/functions.h"
#include "prelude/sized_shared.h"
#include "reduce/normalizer.h"
#include "reduce/states.h"

// A lane's share of one op's row.
template <class T, u32 N, u32 HELD> using Held = Array<Vector<T, N>, HELD>;

// How the elements of a vector lie in an operand.
enum class Spacing { Adjacent, Same, Apart };

// `offset(position)` says where each element of an op lies, from `data` on.
template <class T, class Offset> struct Tensor {
  T *data;
  Offset offset;
  DEVICE T &operator[](u32 position) const { return data[offset(position)]; }
};

template <class T, class Offset> DEVICE Tensor<T, Offset> tensor(void *data, Offset offset) {
  return {static_cast<T *>(data), offset};
}

template <class T, u32 N, u32 HELD, class F> DEVICE Held<T, N, HELD> rounded_from(F element) {
  Held<T, N, HELD> held;
  UNROLL
  for (u32 h = 0; h < HELD; h++)
    held[h] = Vector<T, N>::rounded([&](u32 i) { return element(h, i); });
  return held;
}

template <class T, u32 N, u32 HELD, class F> DEVICE Held<T, N, HELD> made_of(F element) {
  Held<T, N, HELD> held;
  UNROLL
  for (u32 h = 0; h < HELD; h++)
    held[h] = Vector<T, N>::of([&](u32 i) { return element(h, i); });
  return held;
}

template <class To, class T, u32 N, u32 HELD> DEVICE auto cast(const Held<T, N, HELD> &x) {
  return rounded_from<To, N, HELD>([&](u32 h, u32 i) { return convert<To>(x[h].wide(i)); });
}

template <Unary OP, class T, u32 N, u32 HELD>
DEVICE auto unary(const Held<T, N, HELD> &x, u64 first, u64 second) {
  return rounded_from<T, N, HELD>(
      [&](u32 h, u32 i) { return apply_unary<OP, T>(x[h].wide(i), first, second); });
}

template <Binary OP, class T, u32 N, u32 HELD>
DEVICE auto binary(const Held<T, N, HELD> &a, const Held<T, N, HELD> &b) {
  return rounded_from<T, N, HELD>(
      [&](u32 h, u32 i) { return arithmetic(OP, a[h].wide(i), b[h].wide(i)); });
}

template <Compare OP, class T, u32 N, u32 HELD>
DEVICE auto compare(const Held<T, N, HELD> &a, const Held<T, N, HELD> &b) {
  return made_of<u8, N, HELD>([&](u32 h, u32 i) { return holds(OP, a[h].wide(i), b[h].wide(i)); });
}

template <class C, class T, u32 N, u32 HELD>
DEVICE auto select(const Held<C, N, HELD> &condition, const Held<T, N, HELD> &yes,
                   const Held<T, N, HELD> &no) {
  return made_of<T, N, HELD>([&](u32 h, u32 i) {
    return bit_cast<T>(condition[h][i] ? bit_cast<Bits<T>>(yes[h][i])
                                       : bit_cast<Bits<T>>(no[h][i]));
  });
}

// One row of an op, as LANES lanes share it. With one lane, every thread has the one element.
template <u32 LANES, u32 N, u32 HELD> struct Row {
  // The position of its first element among all of the op's.
  u32 first, columns;
  template <class T> using Value = Held<T, N, HELD>;

  static DEVICE u32 column(u32 h) { return (h * LANES + thread_index() % LANES) * N; }
  DEVICE bool has(u32 h) const { return column(h) < columns; }
  // Past the end of the row its first vector is read again.
  DEVICE u32 position(u32 h) const { return first + (has(h) ? column(h) : 0); }

  template <class T> static DEVICE Value<T> splat(T element) {
    return made_of<T, N, HELD>([&](u32, u32) { return element; });
  }

  template <class T> static constexpr u32 PIECE = least(N, 16 / u32(sizeof(T)));
  template <class T> using Pieces = Array<Vector<T, PIECE<T>>, N / PIECE<T>>;

  template <Spacing HOW, class T, class F> DEVICE Value<T> load(const Tensor<T, F> &from) const {
    if constexpr (HOW != Spacing::Adjacent) {
      return made_of<T, N, HELD>(
          [&](u32 h, u32 i) { return from[position(h) + (HOW == Spacing::Apart ? i : 0)]; });
    } else {
      Value<T> value;
      UNROLL
      for (u32 h = 0; h < HELD; h++) {
        Pieces<T> pieces;
        UNROLL
        for (u32 i = 0; i < N; i += PIECE<T>)
          pieces[i / PIECE<T>] = Vector<T, PIECE<T>>::load(&from[position(h)] + i);
        value[h] = bit_cast<Vector<T, N>>(pieces);
      }
      return value;
    }
  }

  template <Spacing HOW, class T, class F>
  DEVICE void store(const Tensor<T, F> &to, const Value<T> &value) const {
    UNROLL
    for (u32 h = 0; h < HELD; h++) {
      if (!has(h))
        continue;
      auto pieces = bit_cast<Pieces<T>>(value[h]);
      UNROLL
      for (u32 i = 0; i < N; i += HOW == Spacing::Adjacent ? PIECE<T> : 1) {
        if constexpr (HOW == Spacing::Adjacent)
          pieces[i / PIECE<T>].store(&to[first + column(h)] + i);
        else
          to[first + column(h) + i] = value[h][i];
      }
    }
  }

  // Calls `visit(element, column)`.
  template <class T, class F> DEVICE void for_each(const Value<T> &x, F visit) const {
    UNROLL
    for (u32 i = 0; i < HELD * N; i++)
      if (has(i / N))
        visit(x[i / N].wide(i % N), column(i / N) + i % N);
  }

  template <class T> struct Folded {
    const Row &row;
    const Value<T> &x;

    template <class W, class Take, class Combine>
    DEVICE W fold(W result, Take take, Combine combine) const {
      row.for_each(x, [&](Wide<T> element, u32) { result = take(result, element); });
      return reduce_along<BLOCK>(result, LANES, combine);
    }
  };

  template <Reduce OP, class T> DEVICE State<OP, T> reduce(const Value<T> &x) const {
    auto state = State<OP, T>::empty();
    for_each(x, [&](Wide<T> element, u32 at) { state.take(element, at); });
    return reduce_along<BLOCK>(state, LANES, Merge{});
  }

  template <Normalize OP, class T>
  DEVICE Value<T> normalize(f32 epsilon, const Value<T> &x, const Value<T> &scale,
                            const Value<T> &bias) const {
    Normalizer<OP, T> normalizer(Folded<T>{*this, x}, columns, epsilon);
    Value<T> result;
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      result[h] = normalizer.of(x[h], scale[h], bias[h]);
    return result;
  }

  template <Normalize OP, class T>
  DEVICE Value<T> normalize(f32 epsilon, const Value<T> &x, const Value<T> &scale) const {
    return normalize<OP>(epsilon, x, scale, splat(no_bias<Vector<T, 1>>()[0]));
  }

  template <Normalize OP, class T> DEVICE Value<T> normalize(f32 epsilon, const Value<T> &x) const {
    return normalize<OP>(epsilon, x, splat(no_scale<Vector<T, 1>>()[0]));
  }

  template <class T> struct Paired {
    const Row &row;
    const Value<T> &x, &gradient, &scale;

    template <class Take> DEVICE SumPair<T> add_up(Take take) const {
      SumPair<T> sums = {};
      UNROLL
      for (u32 i = 0; i < HELD * N; i++)
        if (u32 h = i / N, j = i % N; row.has(h))
          take(sums, x[h].wide(j), gradient[h].wide(j) * scale[h].wide(j));
      return reduce_along<BLOCK>(sums, LANES, Each<Plus>());
    }
  };

  template <Normalize OP, class T>
  DEVICE Value<T> normalize_backward(f32 epsilon, const Value<T> &x, const Value<T> &gradient,
                                     const Value<T> &scale = splat(narrow<T>(1))) const {
    NormalizerSlope<OP, T> slope(Paired<T>{*this, x, gradient, scale}, columns, epsilon);
    Value<T> result;
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      result[h] = slope.of(x[h], gradient[h], scale[h]);
    return result;
  }

  // The tables have one angle for each pair. A vector lies within half of a head.
  template <Rope PAIRS, class T, class F, class Cos, class Sin>
  DEVICE Value<T> rope(const Tensor<T, F> &x, const Cos &cos, const Sin &sin,
                       const FastDivmod &half) const {
    return rounded_from<T, N, HELD>([&](u32 h, u32 i) {
      u32 at = position(h) + i, side = at % 2, angle = at / 2, left = at - side, gap = 1;
      if constexpr (PAIRS == Rope::NeoX) {
        u32 halves = position(h), pair = divmod(halves, half) + i;
        side = halves % 2, gap = half.value, left = at - side * gap;
        angle = halves / 2 * half.value + pair;
      }
      Wide<T> a = widen(x[left]), b = widen(x[left + gap]);
      Wide<T> c = widen(cos[angle]), s = widen(sin[angle]);
      return side == 0 ? a * c - b * s : a * s + b * c;
    });
  }

  // The ids come from a sort of as many elements, and so are in range.
  template <class T, class F>
  DEVICE Value<T> gather(const Tensor<T, F> &x, const Value<u32> &ids, u32 row_start) const {
    return made_of<T, N, HELD>([&](u32 h, u32 i) { return x[row_start + ids[h][i]]; });
  }

  // Each element's place in a stable sort is the number of those that come before it.
  template <bool DESCENDING, class T, class F>
  DEVICE Value<u32> ranks(const Tensor<T, F> &x) const {
    return made_of<u32, N, HELD>([&](u32 h, u32 i) {
      u32 own = position(h) + i, rank = 0;
      Wide<T> a = widen(x[own]);
      UNROLL_BY(8)
      for (u32 other = first; other < first + columns; other++) {
        Wide<T> b = widen(x[other]);
        // NaN is last in either order.
        bool is_before = (DESCENDING ? b > a : b < a) | ((a != a) & (b == b));
        bool is_level = (b == a) | ((a != a) & (b != b));
        rank += is_before | (is_level & (other < own));
      }
      return rank;
    });
  }

  template <class F> DEVICE void store_order(const Tensor<u32, F> &to, Value<u32> ranks) const {
    for_each(ranks, [&](u32 rank, u32 at) { to[first + rank] = at; });
  }
};

// What a reduction leaves, as the value of a row of one element.
template <class T> DEVICE Held<T, 1, 1> scalar(Wide<T> x) {
  return rounded_from<T, 1, 1>([&](u32, u32) { return x; });
}
