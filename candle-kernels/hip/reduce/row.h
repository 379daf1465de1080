// A row that the threads of a block share.

#include "prelude/group.h"
#include "prelude/index.h"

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
