// Softmax, RMS norm and layer norm over the last dimension. CUDA counterpart: reduce.cu.

#include "prelude/group.h"
#include "prelude/index.h"

// One thread's part of a row. Its first HELD packets stay in registers between the passes; only
// rows too long for that are read again.
template <class T, u32 N, u32 HELD> struct Row {
  using W = Wide<T>;
  using P = Packet<T, N>;
  const T *src;
  u32 first, step, end;
  P held[HELD];

  DEVICE void load() {
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      held[h] = first + h * step < end ? P::load(src + (first + h * step)) : P{};
  }

  // Calls `visit(packet, position)`.
  template <class F> DEVICE void for_each(F visit) const {
    UNROLL
    for (u32 h = 0; h < HELD; h++)
      if (first + h * step < end)
        visit(held[h], first + h * step);
    UNROLL_BY(2)
    for (u32 at = first + HELD * step; at < end; at += step)
      visit(P::load(src + at), at);
  }

  // Folds the whole row with `take(result, element)`, and the threads' results with `combine`.
  template <class Take, class Combine> DEVICE W fold(W result, Take take, Combine combine) const {
    for_each([&](P packet, u32) {
      UNROLL
      for (u32 j = 0; j < N; j++)
        result = take(result, packet.wide(j));
    });
    return reduce_along<MAX_BLOCK>(result, step / N, combine);
  }
};

template <Normalize OP, class T, u32 N, u32 HELD>
DEVICE void normalize_rows(const NormalizeArgs &args, u64 block) {
  using W = Wide<T>;
  using P = Packet<T, N>;
  u32 lanes = 1 << args.lanes_shift;
  u64 index = (block * (lanes > BLOCK ? lanes : BLOCK) + thread_index()) >> args.lanes_shift;
  Row<T, N, HELD> row = {typed<T>(args.src) + index * args.src_pitch,
                         (thread_index() & (lanes - 1)) * N, lanes * N,
                         index < args.rows ? args.length : 0};
  row.load();
  T *dst = typed<T>(args.dst) + index * args.length;

  if constexpr (OP == Normalize::Softmax) {
    auto larger = [](W a, W b) { return fmax(a, b); };
    W top = row.fold(lowest<W>(), larger, larger);
    W share = 1 / row.fold(
                      0, [&](W sum, W x) { return sum + exp_for<T>(x - top); }, Plus{});
    row.for_each([&](P x, u32 at) {
      P::rounded([&](u32 j) { return exp_for<T>(x.wide(j) - top) * share; }).store(dst + at);
    });
  } else {
    constexpr bool CENTRED = OP == Normalize::LayerNorm;
    W mean = CENTRED ? row.fold(0, Plus{}, Plus{}) / args.length : 0;
    W squares = row.fold(
        0, [&](W sum, W x) { return fma(x - mean, x - mean, sum); }, Plus{});
    W shrink = 1 / sqrt(squares / args.length + args.epsilon);
    row.for_each([&](P x, u32 at) {
      // A norm that a model spelled out has no weights.
      P scale = args.scale ? P::load(typed<T>(args.scale) + at) : P::rounded([](u32) { return 1; });
      P bias = CENTRED && args.bias ? P::load(typed<T>(args.bias) + at) : P{};
      P::rounded([&](u32 j) {
        W unit = (x.wide(j) - mean) * shrink;
        return CENTRED ? fma(unit, scale.wide(j), bias.wide(j)) : unit * scale.wide(j);
      }).store(dst + at);
    });
  }
}

// The largest block has 64 registers a thread on gfx906, and these types need more for their math.
template <class T> constexpr bool HOLDS_LESS = sizeof(T) == 1 || sizeof(T) == 8;

template <Normalize OP, class T> DEVICE void normalize(const NormalizeArgs &args, u64 block) {
  normalize_rows<OP, T, PACKET<T>, NORMALIZE_PACKETS / (HOLDS_LESS<T> ? 4 : 1)>(args, block);
}

template <Normalize OP, class T>
DEVICE void normalize_unaligned(const NormalizeArgs &args, u64 block) {
  normalize_rows<OP, T, 1, NORMALIZE_ELEMENTS / (HOLDS_LESS<T> ? 4 : 1)>(args, block);
}
