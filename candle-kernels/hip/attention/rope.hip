// Rotary position embeddings. CUDA counterparts: rope, ropei and rope_thd in reduce.cu.

#include "prelude/float_type.h"
#include "prelude/group.h"
#include "prelude/index.h"

// A thread rotates N pairs.
template <Rope PAIRS, class T, u32 N> DEVICE void rotate_pairs(const RopeArgs &args, u64 block) {
  using P = Vector<T, N>;
  u64 batch = global_thread(block);
  if (batch >= args.count)
    return;
  u64 pair = divmod(batch, args.parts) * N, half = args.parts.value * N;
  u64 inner = divmod(batch, args.inner), middle = divmod(batch, args.middle);
  auto start = [&](const u64(&strides)[3]) {
    return batch * strides[0] + middle * strides[1] + inner * strides[2];
  };
  auto table = [&](Address data, u32 dtype, u64 at) {
    if constexpr (same<T, f32>) {
      P angles;
      with_float_type(dtype, [&](auto type) {
        auto stored = Vector<decltype(type), N>::load(typed<decltype(type)>(data) + at);
        angles = P::of([&](u32 i) { return stored.wide(i); });
      });
      return angles;
    }
    return P::load(typed<T>(data) + at);
  };

  constexpr bool NEOX = PAIRS == Rope::NeoX;
  u64 first = NEOX ? pair : 2 * pair, second = first + (NEOX ? half : N);
  const T *src = typed<T>(args.src) + start(args.src_strides);
  P x[2] = {P::load(src + first), P::load(src + second)};
  P cosines = table(args.cos, args.cos_type, start(args.cos_strides) + pair);
  P sines = table(args.sin, args.sin_type, start(args.sin_strides) + pair);
  if (N > 1 && args.gain) {
    P gains[2] = {P::load(typed<T>(args.gain) + first), P::load(typed<T>(args.gain) + second)};
    Wide<T> squares = 0;
    UNROLL
    for (u32 k = 0; k < 2 * N; k++)
      squares = fma(x[k / N].wide(k % N), x[k / N].wide(k % N), squares);
    squares = reduce_in_wave(squares, args.parts.value, Plus{});
    Wide<T> shrink = 1 / sqrt(squares / u32(2 * half) + args.epsilon);
    UNROLL
    for (u32 side = 0; side < 2; side++)
      x[side] = P::rounded([&](u32 i) { return x[side].wide(i) * shrink * gains[side].wide(i); });
  }

  // Element k of the two vectors is one `side` of pair `p`.
  auto rotated = [&](u32 k) {
    u32 p = NEOX ? k % N : k / 2, side = NEOX ? k / N : k % 2;
    u32 left = NEOX ? p : 2 * p, right = left + (NEOX ? N : 1);
    Wide<T> a = x[left / N].wide(left % N), b = x[right / N].wide(right % N);
    Wide<T> c = cosines.wide(p), s = sines.wide(p);
    return side == 0 ? a * c - b * s : a * s + b * c;
  };
  T *dst = typed<T>(args.dst) + start(args.dst_strides);
  P::rounded(rotated).store(dst + first);
  P::rounded([&](u32 k) { return rotated(N + k); }).store(dst + second);
}

template <Rope PAIRS, class T> DEVICE void rope(const RopeArgs &args, u64 block) {
  rotate_pairs<PAIRS, T, VECTOR_SIZE<T>>(args, block);
}

template <Rope PAIRS, class T> DEVICE void rope_unaligned(const RopeArgs &args, u64 block) {
  rotate_pairs<PAIRS, T, 1>(args, block);
}

DEVICE void copy_rows(const RowCopy &copy, u32 block) {
  using P = Vector<u32, 4>;
  P held[ELEMENTS_PER_THREAD];
  u32 targets[ELEMENTS_PER_THREAD], first = block * BLOCK * ELEMENTS_PER_THREAD + thread_index();
  UNROLL
  for (u32 i = 0; i < ELEMENTS_PER_THREAD; i++) {
    u32 row = least(first + i * BLOCK, copy.count - 1), column = divmod(row, copy.columns);
    P loaded = typed<P>(copy.src)[row * copy.src_pitch + column];
    // Copied whole, the vectors would be kept in scratch memory on gfx90a.
    held[i] = P::of([&](u32 j) { return loaded[j]; });
    targets[i] = row * copy.dst_pitch + column;
  }
  UNROLL
  for (u32 i = 0; i < ELEMENTS_PER_THREAD; i++)
    if (first + i * BLOCK < copy.count)
      typed<P>(copy.dst)[targets[i]] = held[i];
}

// Independent ropes and copies, such as those that extend a cache of keys and values.
template <Rope PAIRS, class T>
DEVICE void multi_rope_copy(const MultiRopeCopyArgs &args, u32 block) {
  u32 job = 0;
  UNROLL
  for (u32 j = 1; j < MAX_MULTI_ROPES + MAX_MULTI_COPIES; j++)
    job += block >= args.first_blocks[j];
  block -= args.first_blocks[job];
  if (job < MAX_MULTI_ROPES)
    rotate_pairs<PAIRS, T, VECTOR_SIZE<T>>(args.ropes[job], block);
  else
    copy_rows(args.copies[job - MAX_MULTI_ROPES], block);
}
