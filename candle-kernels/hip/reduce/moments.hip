// What normalizes rows that are too long for one block, such as a group norm's, from one pass over
// them. It has no CUDA counterpart.

#include "prelude/index.h"
#include "reduce/moments.h"

// Leaves the block's moments, or if they are all of a row's, what normalizes it.
DEVICE void finish(const MomentsArgs &args, Moments own, u32 at, bool is_whole) {
  Moments all = reduce_along<BLOCK>(own, BLOCK, MergeMoments());
  if (thread_index() != 0)
    return;
  if (is_whole)
    typed<RowScale>(args.scales)[at] = {all.mean, 1 / sqrt(all.squares / all.count + args.epsilon)};
  else
    typed<Moments>(args.parts)[at] = all;
}

// The blocks of a row take its parts in turn.
template <class T, u32 N> DEVICE void find_moments(const MomentsArgs &args, u32 block) {
  constexpr u32 COUNT = MOMENTS_PER_THREAD / N, PART = BLOCK * MOMENTS_PER_THREAD;
  u32 row = block, split = divmod(row, args.splits);
  const T *src = typed<T>(args.src) + row * args.length;
  Moments own = {};
  ROLLED
  for (u32 first = split * PART + thread_index() * N; first < args.length;
       first += args.splits.value * PART) {
    auto has = [&](u32 i) { return first + i / N * BLOCK * N < args.length; };
    Vector<T, N> x[COUNT];
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      x[i] = x[i].load(src + first + (has(i * N) ? i * BLOCK * N : 0));
    own = MergeMoments()(own, moments_of(x, args.centres, has));
  }
  finish(args, own, block, args.splits.value == 1);
}

template <MomentsStep STEP, class T> DEVICE void moments(const MomentsArgs &args, u32 block) {
  if constexpr (STEP == MomentsStep::Merge) {
    const Moments *parts = typed<Moments>(args.parts) + block * args.splits.value;
    finish(args, thread_index() < args.splits.value ? parts[thread_index()] : Moments{}, block,
           true);
  } else {
    find_moments<T, STEP == MomentsStep::Vectorized ? VECTOR_SIZE<T> : 1>(args, block);
  }
}
