// Attention of one query, as in decoding, where tiles would be nearly empty.
// CUDA counterpart: the split-KV kernels of candle-flash-attn.
//
// A block takes one head and one split of the keys. A team of lanes shares a key, and keeps a
// softmax of its own until the end. There is no sliding window, softcap, ALiBi or block table.

#include "attention/block.h"

constexpr u32 KEYS_AHEAD = 4;

// A thread's elements of one query, key or value. Beyond the head's size they are zero.
template <class T> struct HeadPart {
  static constexpr u32 N = VECTOR_SIZE<T>;
  Vector<T, N> vectors[ATTN_DECODE_ELEMENTS / N] = {};

  DEVICE void load(const T *head, u32 dim, u32 size) {
    UNROLL
    for (u32 i = 0; i < ATTN_DECODE_ELEMENTS / N; i++)
      if (dim < size)
        vectors[i] = Vector<T, N>::load(head + dim + i * N);
  }

  DEVICE f32 operator[](u32 i) const { return vectors[i / N].wide(i % N); }
};

template <class T> DEVICE f32 float_at(u32 dtype, const void *elements, u32 index) {
  return DType(dtype) == DType::F32 ? static_cast<const f32 *>(elements)[index]
                                    : widen(static_cast<const T *>(elements)[index]);
}

template <class T>
DEVICE f32 masked(const AttentionArgs &args, u64 outer, u32 head, u32 key, f32 score) {
  u64 line = outer * args.mask.strides[0] + head * args.mask.strides[1];
  u32 index = key * args.mask_key_stride;
  if (DType(args.mask_type) == DType::F32)
    return score + (typed<f32>(args.mask.data) + line)[index];
  if (DType(args.mask_type) != DType::U8)
    return score + widen((typed<T>(args.mask.data) + line)[index]);
  if (bool((typed<u8>(args.mask.data) + line)[index]) != bool(args.fill))
    return score;
  return args.fill ? float_at<T>(args.fill_type, args.fill, 0) : lowest<f32>();
}

// A softmax that has seen no key must not subtract infinity from itself.
DEVICE f32 base_of(f32 peak) { return peak == lowest<f32>() ? 0 : peak; }

template <AttnDecode, class T> DEVICE void attn_decode(const AttentionArgs &args, u64 block) {
  u32 split = divmod(block, args.splits), member = divmod(block, args.row_tiles);
  u32 key_head = divmod(block, args.key_heads), head = key_head * args.gqa_ratio.value + member;
  Span span = split_of<KEYS_AHEAD>({0, i32(args.seqlen_k)}, split, args.splits);
  u32 lanes = 1 << args.key_lanes_shift, teams = ATTN_DECODE_BLOCK >> args.key_lanes_shift;
  u32 team = thread_index() >> args.key_lanes_shift;
  u32 dim = (thread_index() & (lanes - 1)) * ATTN_DECODE_ELEMENTS;
  auto weight = [&](f32 score, f32 base) {
    return rough_exp2((score - base) * args.exponent_scale);
  };

  HeadPart<T> query;
  query.load(at<T>(args.queries, block, head, 0), dim, args.head_dim);
  f32 peak = lowest<f32>(), total = 0, sums[ATTN_DECODE_ELEMENTS] = {};
  ROLLED
  for (i32 first = span.begin; first < span.end; first += KEYS_AHEAD * teams) {
    HeadPart<T> keys[KEYS_AHEAD], values[KEYS_AHEAD];
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      if (i32 key = first + k * teams + team; key < span.end) {
        keys[k].load(at<T>(args.keys, block, key_head, key), dim, args.head_dim);
        values[k].load(at<T>(args.values, block, key_head, key), dim, args.head_dim_v);
      }
    Array<f32, KEYS_AHEAD> scores = {};
    UNROLL
    for (u32 i = 0; i < KEYS_AHEAD * ATTN_DECODE_ELEMENTS; i++)
      scores[i / ATTN_DECODE_ELEMENTS] = fma(
          query[i % ATTN_DECODE_ELEMENTS], keys[i / ATTN_DECODE_ELEMENTS][i % ATTN_DECODE_ELEMENTS],
          scores[i / ATTN_DECODE_ELEMENTS]);
    scores = reduce_in_wave(scores, lanes, Each<Plus>());

    f32 earlier = peak;
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++) {
      i32 key = first + k * teams + team;
      if (args.adjusts)
        scores[k] *= args.score_scale;
      if (key >= span.end)
        scores[k] = lowest<f32>();
      else if (args.mask.data)
        scores[k] = masked<T>(args, block, head, key, scores[k]);
      peak = fmax(peak, scores[k]);
    }
    f32 factor = weight(earlier, base_of(peak));
    total *= factor;
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      total += scores[k] = weight(scores[k], base_of(peak));
    UNROLL
    for (u32 i = 0; i < ATTN_DECODE_ELEMENTS; i++) {
      sums[i] *= factor;
      UNROLL
      for (u32 k = 0; k < KEYS_AHEAD; k++)
        sums[i] = fma(scores[k], values[k][i], sums[i]);
    }
  }

  f32 highest_peak = reduce_along<ATTN_DECODE_BLOCK>(peak, ATTN_DECODE_BLOCK, Larger());
  f32 factor = weight(peak, base_of(highest_peak));
  SHARED Vector<f32, 4> of_team[ATTN_DECODE_BLOCK * ATTN_DECODE_ELEMENTS / 4];
  UNROLL
  for (u32 first = 0; first < ATTN_DECODE_ELEMENTS; first += 4)
    of_team[(thread_index() * ATTN_DECODE_ELEMENTS + first) / 4] =
        Vector<f32, 4>::of([&](u32 i) { return sums[first + i] * factor; });
  // Its barrier serves `of_team` too.
  total = reduce_along<ATTN_DECODE_BLOCK>(dim == 0 ? total * factor : 0, ATTN_DECODE_BLOCK, Plus());
  u32 output = thread_index();
  if (output >= args.head_dim_v)
    return;
  f32 sum = 0;
  UNROLL_BY(8)
  for (u32 other = 0; other < teams; other++)
    sum += reinterpret_cast<f32 *>(of_team)[other * lanes * ATTN_DECODE_ELEMENTS + output];

  u64 line = (block * args.dst.strides[0] + head * args.dst.strides[1]) * args.parts + split;
  if (args.parts == 1) {
    typed<T>(args.dst.data)[line * args.head_dim_v + output] =
        narrow<T>(total == 0 ? args.unweighted : sum / total);
    return;
  }
  typed<f32>(args.partials)[line * args.head_dim_v + output] = sum;
  if (output == 0)
    typed<PartialSoftmax>(args.softmaxes)[line] = {highest_peak, total};
}
