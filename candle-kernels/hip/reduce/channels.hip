// What a batch norm adds up for each channel, over the images and their pixels, and its gradient.
// Each takes one pass. They have no CUDA counterpart.

#include "prelude/index.h"
#include "reduce/moments.h"

// The blocks of a channel take its parts in turn. `take(offsets, count)` gets a thread's vectors of
// one part, of which the first `count` are real.
template <u32 N, class F>
DEVICE void for_each_part(const ChannelArgs &args, u32 channel, u32 split, F take) {
  constexpr u32 COUNT = CHANNEL_VECTORS_PER_THREAD;
  ROLLED
  for (u32 first = split * BLOCK * COUNT + thread_index(); first < args.vectors;
       first += args.splits.value * BLOCK * COUNT) {
    Array<u64, COUNT> offsets;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      u32 image = least(first + i * BLOCK, args.vectors - 1), at = divmod(image, args.plane);
      offsets[i] = ((u64(image) * args.channels + channel) * args.plane.value + at) * N;
    }
    take(offsets, (args.vectors - first + BLOCK - 1) / BLOCK);
  }
}

template <class T, ChannelAccess ACCESS>
constexpr u32 CHANNEL_WIDTH = ACCESS == ChannelAccess::Vectorized ? VECTOR_SIZE<T> : 1;

DEVICE void store_moments(const ChannelArgs &args, u32 channel, Moments all) {
  typed<f32>(args.dst)[channel] = all.mean;
  typed<f32>(args.dst)[args.channels + channel] = all.squares / all.count;
}

template <ChannelAccess ACCESS, class T>
DEVICE void channel_moments(const ChannelArgs &args, u32 block) {
  constexpr u32 N = CHANNEL_WIDTH<T, ACCESS>, COUNT = CHANNEL_VECTORS_PER_THREAD;
  u32 channel = block, split = divmod(channel, args.splits);
  Moments own = {};
  for_each_part<N>(args, channel, split, [&](const auto &offsets, u32 count) {
    Vector<T, N> x[COUNT];
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      x[i] = x[i].load(typed<T>(args.values) + offsets[i]);
    own = MergeMoments()(own, moments_of(x, true, [&](u32 i) { return i / N < count; }));
  });
  own = reduce_along<BLOCK>(own, BLOCK, MergeMoments());
  if (thread_index() == 0 && args.splits.value == 1)
    store_moments(args, channel, own);
  else if (thread_index() == 0)
    typed<Moments>(args.parts)[block] = own;
}

template <ChannelMerge, class> DEVICE void channel_merge(const ChannelArgs &args, u32 channel) {
  const Moments *parts = typed<Moments>(args.parts) + channel * args.splits.value;
  Moments own = thread_index() < args.splits.value ? parts[thread_index()] : Moments{};
  own = reduce_along<BLOCK>(own, BLOCK, MergeMoments());
  if (thread_index() == 0)
    store_moments(args, channel, own);
}

template <class T, u32 N, u32 COUNT>
DEVICE void load_both(const ChannelArgs &args, const Array<u64, COUNT> &offsets,
                      Vector<T, N> (&values)[COUNT], Vector<T, N> (&gradients)[COUNT]) {
  UNROLL
  for (u32 i = 0; i < COUNT; i++) {
    values[i] = Vector<T, N>::load(typed<T>(args.values) + offsets[i]);
    gradients[i] = Vector<T, N>::load(typed<T>(args.gradients) + offsets[i]);
  }
}

// The gradients, and their products with the centred values. `dst` has those of each split.
template <ChannelAccess ACCESS, class T>
DEVICE void channel_sums(const ChannelArgs &args, u32 block) {
  constexpr u32 N = CHANNEL_WIDTH<T, ACCESS>, COUNT = CHANNEL_VECTORS_PER_THREAD;
  u32 channel = block, split = divmod(channel, args.splits);
  f32 mean = typed<f32>(args.means)[channel];
  Array<f32, 2> sums = {};
  for_each_part<N>(args, channel, split, [&](const auto &offsets, u32 count) {
    Vector<T, N> x[COUNT], gradients[COUNT];
    load_both(args, offsets, x, gradients);
    UNROLL
    for (u32 i = 0; i < COUNT * N; i++) {
      f32 gradient = i / N < count ? gradients[i / N].wide(i % N) : 0;
      sums[0] += gradient, sums[1] = fma(gradient, x[i / N].wide(i % N) - mean, sums[1]);
    }
  });
  sums = reduce_along<BLOCK>(sums, BLOCK, Each<Plus>());
  if (u32 which = thread_index(); which < 2)
    typed<f32>(args.dst)[(2 * split + which) * args.channels + channel] = which ? sums[1] : sums[0];
}

// The gradient loses its mean, and its part along the centred values.
template <ChannelAccess ACCESS, class T>
DEVICE void batch_norm_backward(const ChannelArgs &args, u32 block) {
  constexpr u32 N = CHANNEL_WIDTH<T, ACCESS>, COUNT = CHANNEL_VECTORS_PER_THREAD;
  u32 channel = block, split = divmod(channel, args.splits);
  auto own = [&](Address all, u32 skipped = 0) { return typed<f32>(all)[skipped + channel]; };
  f32 count = f32(args.vectors) * N, mean = own(args.means), scale = own(args.scales);
  f32 level = own(args.sums) / count;
  f32 along = own(args.sums, args.channels) / count * own(args.factors) * own(args.factors);
  for_each_part<N>(args, channel, split, [&](const auto &offsets, u32 count) {
    Vector<T, N> x[COUNT], gradients[COUNT];
    load_both(args, offsets, x, gradients);
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      auto found = x[i].rounded([&](u32 j) {
        return fma(mean - x[i].wide(j), along, gradients[i].wide(j) - level) * scale;
      });
      if (i < count)
        found.store(typed<T>(args.dst) + offsets[i]);
    }
  });
}
