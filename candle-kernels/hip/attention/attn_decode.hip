// Attention of one query, as in decoding, where tiles would be nearly empty.
// CUDA counterpart: the split-KV kernels of candle-flash-attn.
//
// A block takes HEADS query heads of one GQA group, and one split of the keys. A team of lanes
// shares a key, and keeps softmaxes of its own until the end. There is no sliding window, ALiBi or
// block table.

#include "attention/block.h"

// A thread's elements of one query, key or value: a vector of each run that the team reads at once.
// The loads are unconditional, so that AMD's in-order counter lets each be waited for by itself.
template <class T> struct HeadPart {
  static constexpr u32 N = VECTOR_SIZE<T>;
  Vector<T, N> vectors[ATTN_DECODE_ELEMENTS / N] = {};

  static DEVICE u32 dim(u32 i, u32 lanes) {
    return (i / N * lanes + (thread_index() & (lanes - 1))) * N + i % N;
  }

  DEVICE void load(const T *head, u32 lanes, u32 size) {
    UNROLL
    for (u32 i = 0; i < ATTN_DECODE_ELEMENTS; i += N)
      vectors[i / N] = Vector<T, N>::load(head + least(dim(i, lanes), size - N));
  }

  DEVICE void zero_beyond(u32 lanes, u32 size) {
    UNROLL
    for (u32 i = 0; i < ATTN_DECODE_ELEMENTS; i += N) {
      UNROLL
      for (auto &word : vectors[i / N].words)
        word = dim(i, lanes) < size ? word : 0;
    }
  }

  DEVICE f32 operator[](u32 i) const { return vectors[i / N].wide(i % N); }
};

// `key_at(k)` may be past the last.
template <class T, u32 KEYS_AHEAD, u32 HEADS, class Head, class Key>
DEVICE void adjust(const AttentionArgs &args, Array<Array<f32, KEYS_AHEAD>, HEADS> &scores,
                   u64 outer, Head head, Key key_at) {
  auto update = [&](auto change) {
    UNROLL
    for (u32 i = 0; i < HEADS * KEYS_AHEAD; i++) {
      u32 h = i / KEYS_AHEAD, k = i % KEYS_AHEAD;
      scores[h][k] = change(scores[h][k], head(h), least<u32>(key_at(k), args.seqlen_k - 1));
    }
  };
  update([&](f32 score, u32, u32) { return score * args.score_scale; });
  if (args.softcap != 0)
    update([&](f32 score, u32, u32) { return args.softcap * tanh_for<T>(score); });
  ROLLED
  for (u32 i = 0; i < args.mask_count; i++) {
    const ScoreMask &mask = args.masks[i];
    f32 replacement = replacement_of<T>(mask);
    with_mask_type<T>(mask, [&](auto type) {
      update([&](f32 score, u32 head, u32 key) {
        auto *line = at<decltype(type)>(mask.rows, outer, computed_here(head), 0);
        return masked(mask, line[key_offset<true>(mask, key)], replacement, score);
      });
    });
  }
}

// One head's softmax and weighted values, over the keys that a team has seen.
struct Running {
  f32 peak = lowest<f32>(), total = 0, sums[ATTN_DECODE_ELEMENTS] = {};

  // A softmax that has seen no key must not subtract infinity from itself.
  static DEVICE f32 weight(const AttentionArgs &args, f32 score, f32 peak) {
    return rough_exp2((score - (peak == lowest<f32>() ? 0 : peak)) * args.exponent_scale);
  }

  template <class T, u32 KEYS_AHEAD>
  DEVICE void take(const AttentionArgs &args, Array<f32, KEYS_AHEAD> scores,
                   const HeadPart<T> (&values)[KEYS_AHEAD]) {
    f32 earlier = peak;
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      peak = fmax(peak, scores[k]);
    f32 factor = weight(args, earlier, peak);
    total *= factor;
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      total += scores[k] = weight(args, scores[k], peak);
    UNROLL
    for (u32 i = 0; i < ATTN_DECODE_ELEMENTS; i++) {
      sums[i] *= factor;
      UNROLL
      for (u32 k = 0; k < KEYS_AHEAD; k++)
        sums[i] = fma(scores[k], values[k][i], sums[i]);
    }
  }
};

// Joins the teams' results. `line_of(head)` is its row of the output, and `heads` of them count.
template <class T, u32 THREADS, u32 HEADS, class F>
DEVICE void store_heads(const AttentionArgs &args, const Running (&running)[HEADS], u32 heads,
                        F line_of) {
  SHARED Vector<f32, 4> of_team[HEADS][THREADS * ATTN_DECODE_ELEMENTS / 4];
  u32 lanes = 1 << args.key_lanes_shift, width = lanes * ATTN_DECODE_ELEMENTS;
  u32 team = thread_index() >> args.key_lanes_shift;
  Array<f32, HEADS> peaks, totals;
  UNROLL
  for (u32 h = 0; h < HEADS; h++)
    peaks[h] = running[h].peak;
  peaks = reduce_along<THREADS>(peaks, THREADS, Each<Larger>());
  UNROLL
  for (u32 h = 0; h < HEADS; h++) {
    f32 factor = Running::weight(args, running[h].peak, peaks[h]);
    UNROLL
    for (u32 first = 0; first < ATTN_DECODE_ELEMENTS; first += 4)
      of_team[h][(team * width + HeadPart<T>::dim(first, lanes)) / 4] =
          Vector<f32, 4>::of([&](u32 i) { return running[h].sums[first + i] * factor; });
    totals[h] = thread_index() == team * lanes ? running[h].total * factor : 0;
  }
  // Its barrier serves `of_team` too.
  totals = reduce_along<THREADS>(totals, THREADS, Each<Plus>());
  UNROLL
  for (u32 h = 0; h < HEADS; h++) {
    u32 output = (thread_index() - h * width) % THREADS;
    if (h >= heads || output >= args.head_dim_v)
      continue;
    f32 sum = 0;
    UNROLL_BY(8)
    for (u32 at = output; at < THREADS * ATTN_DECODE_ELEMENTS; at += width)
      sum += reinterpret_cast<f32 *>(of_team[h])[at];
    u64 line = line_of(h);
    if (args.parts == 1) {
      typed<T>(args.dst.data)[line * args.head_dim_v + output] =
          narrow<T>(totals[h] == 0 ? args.unweighted : sum / totals[h]);
      continue;
    }
    typed<f32>(args.partials)[line * args.head_dim_v + output] = sum;
    if (output == 0)
      typed<PartialSoftmax>(args.softmaxes)[line] = {peaks[h], totals[h]};
  }
}

template <class T, u32 THREADS, u32 HEADS>
DEVICE void decode(const AttentionArgs &args, u64 block) {
  // Beside more heads, four keys would not leave the registers for a second block.
  constexpr u32 KEYS_AHEAD = HEADS > 2 ? 2 : 4;
  // The blocks that read the same keys are neighbours, and so run at the same time.
  u32 member = divmod(block, args.row_tiles) * HEADS, split = divmod(block, args.splits);
  u32 key_head = divmod(block, args.key_heads);
  u32 heads = least(HEADS, args.gqa_ratio.value - member);
  auto head = [&](u32 h) { return key_head * args.gqa_ratio.value + member + least(h, heads - 1); };
  Span span = split_of<KEYS_AHEAD>({0, i32(args.seqlen_k)}, split, args.splits);
  u32 lanes = 1 << args.key_lanes_shift, teams = THREADS >> args.key_lanes_shift;
  u32 team = lane_index() >> args.key_lanes_shift;

  HeadPart<T> queries[HEADS];
  UNROLL
  for (u32 h = 0; h < HEADS; h++)
    queries[h].load(at<T>(args.queries, block, head(h), 0), lanes, args.head_dim);
  UNROLL
  for (u32 h = 0; h < HEADS; h++)
    queries[h].zero_beyond(lanes, args.head_dim);
  Running running[HEADS];
  // A wave takes neighbouring keys, so that it has nothing to do past the last.
  i32 first = span.begin + (wave_index() * WAVE >> args.key_lanes_shift) * KEYS_AHEAD;
  ROLLED
  for (; first < span.end; first += KEYS_AHEAD * teams) {
    auto key_at = [&](u32 k) -> i32 { return first + team * KEYS_AHEAD + k; };
    auto line = [&](const Heads &heads, u32 k) {
      return at<T>(heads, block, key_head, least(key_at(k), span.end - 1));
    };
    HeadPart<T> keys[KEYS_AHEAD], values[KEYS_AHEAD];
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      keys[k].load(line(args.keys, k), lanes, args.head_dim);
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      values[k].load(line(args.values, k), lanes, args.head_dim_v);
    keep_order();
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      keys[k].zero_beyond(lanes, args.head_dim);
    Array<Array<f32, KEYS_AHEAD>, HEADS> scores = {};
    UNROLL
    for (u32 i = 0; i < ATTN_DECODE_ELEMENTS; i++) {
      UNROLL
      for (u32 both = 0; both < HEADS * KEYS_AHEAD; both++) {
        u32 h = both / KEYS_AHEAD, k = both % KEYS_AHEAD;
        scores[h][k] = fma(queries[h][i], keys[k][i], scores[h][k]);
      }
    }
    scores = reduce_in_wave(scores, lanes, Each<Each<Plus>>());
    if (args.adjusts)
      adjust<T>(args, scores, block, head, key_at);
    UNROLL
    for (u32 k = 0; k < KEYS_AHEAD; k++)
      values[k].zero_beyond(lanes, key_at(k) < span.end ? args.head_dim_v : 0);
    UNROLL
    for (u32 h = 0; h < HEADS; h++) {
      UNROLL
      for (u32 k = 0; k < KEYS_AHEAD; k++)
        if (key_at(k) >= span.end)
          scores[h][k] = lowest<f32>();
      running[h].take(args, scores[h], values);
    }
  }
  store_heads<T, THREADS>(args, running, heads, [&](u32 h) {
    return (block * args.dst.strides[0] + head(h) * args.dst.strides[1]) * args.parts + split;
  });
}

template <AttnDecode, class T> DEVICE void attn_decode(const AttentionArgs &args, u64 block) {
  decode<T, ATTN_DECODE_BLOCK, 1>(args, block);
}

template <AttnDecodeGqa HEADS, class T>
DEVICE void attn_decode_gqa(const AttentionArgs &args, u64 block) {
  decode<T, BLOCK, u32(HEADS) + 1>(args, block);
}
