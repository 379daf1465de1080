// Softmax, RMS norm and layer norm over the last dimension. CUDA counterpart: reduce.cu.

#include "prelude/index.h"
#include "reduce/normalizer.h"

// One thread's part of a row. Its first HELD vectors stay in registers between the passes; only
// rows too long for that are read again. A PEELED row may start and end inside a vector, and its
// first threads each take one of those stray elements.
template <class T, u32 N, u32 HELD, bool PEELED> struct Row {
  using W = Wide<T>;
  using P = Vector<T, N>;
  const T *src;
  u32 first, step, end, stray_at;
  bool has_stray;
  P held[HELD];
  Vector<T, 1> stray;

  DEVICE Row(const T *src, u32 length, u32 lane, u32 lanes) : src(src), step(lanes * N) {
    u32 head = PEELED ? least(length, -u32(reinterpret_cast<u64>(src) / sizeof(T)) % N) : 0;
    u32 body = PEELED ? (length - head) / N * N : length;
    first = head + lane * N;
    end = head + body;
    stray_at = lane < head ? lane : lane + body;
    has_stray = PEELED && stray_at < length;
    stray = has_stray ? Vector<T, 1>::load(src + stray_at) : Vector<T, 1>{};
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      held[h] = first + h * step < end ? P::load(src + (first + h * step)) : P{};
  }

  // Calls `visit(vector, position)`.
  template <class F> DEVICE void for_each(F visit) const {
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      if (first + h * step < end)
        visit(held[h], first + h * step);
    UNROLL_BY(2)
    for (u32 at = first + HELD * step; at < end; at += step)
      visit(P::load(src + at), at);
    if constexpr (PEELED)
      if (has_stray)
        visit(stray, stray_at);
  }

  // Folds the whole row with `take(result, element)`, and the threads' results with `combine`.
  template <class Take, class Combine> DEVICE W fold(W result, Take take, Combine combine) const {
    for_each([&](auto vector, u32) {
      UNROLL
      for (u32 j = 0; j < sizeof(vector) / sizeof(T); j++)
        result = take(result, vector.wide(j));
    });
    return reduce_along<MAX_BLOCK>(result, step / N, combine);
  }
};

template <Normalize OP, class T, u32 N, u32 HELD, bool PEELED = false>
DEVICE void normalize_rows(const NormalizeArgs &args, u64 block) {
  u32 lanes = 1 << args.lanes_shift;
  u64 index = (block * (lanes > BLOCK ? lanes : BLOCK) + thread_index()) >> args.lanes_shift;
  Row<T, N, HELD, PEELED> row(typed<T>(args.src) + index * args.src_pitch,
                              index < args.rows ? args.length : 0, thread_index() & (lanes - 1),
                              lanes);
  T *dst = typed<T>(args.dst) + index * args.length;

  Normalizer<OP, T> normalizer(row, args.length, args.epsilon);
  row.for_each([&](auto x, u32 at) {
    using P = decltype(x);
    // A norm that was fused from its decomposed form has no weights.
    auto weights = [&](Address data, P absent) {
      return OP != Normalize::Softmax && data ? P::load(typed<T>(data) + at) : absent;
    };
    P scale = weights(args.scale, no_scale<P>());
    P bias = weights(OP == Normalize::LayerNorm ? args.bias : nullptr, no_bias<P>());
    normalizer.of(x, scale, bias).store(dst + at);
  });
}

// The largest block has 64 registers a thread on gfx906, and these types need more for their math.
template <class T> constexpr bool HOLDS_LESS = sizeof(T) == 1 || sizeof(T) == 8;
template <class T>
constexpr u32 HELD_VECTORS = NORMALIZE_VECTORS_PER_THREAD / (HOLDS_LESS<T> ? 4 : 1);

template <Normalize OP, class T> DEVICE void normalize(const NormalizeArgs &args, u64 block) {
  normalize_rows<OP, T, VECTOR_SIZE<T>, HELD_VECTORS<T>>(args, block);
}

template <Peeled, class T> DEVICE void normalize_peeled(const NormalizeArgs &args, u64 block) {
  normalize_rows<Normalize::Softmax, T, VECTOR_SIZE<T>, HELD_VECTORS<T>, true>(args, block);
}

template <Normalize OP, class T>
DEVICE void normalize_unaligned(const NormalizeArgs &args, u64 block) {
  normalize_rows<OP, T, 1, NORMALIZE_ELEMENTS_PER_THREAD / (HOLDS_LESS<T> ? 4 : 1)>(args, block);
}
