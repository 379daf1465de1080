// What a mask tensor shows of each row, found ahead of attention. Most masks show one run of keys
// and change no score in it. Attention then skips the other keys, and never reads the mask.
//
// A NaN or an infinity spoils a row even where its key is hidden, as it does in the single ops. So
// the same launch looks for those, and attention skips nothing for a key head that has one.

#include "attention/mask.h"

// Of several rows, or several parts of one: the least span that holds them all.
struct Hull {
  DEVICE MaskSpan operator()(MaskSpan a, MaskSpan b) const {
    return {least(a.begin, b.begin), greatest(a.end, b.end), a.others + b.others};
  }
};

template <class T> DEVICE void find_mask_span(const MaskScanArgs &scan, u64 row) {
  const AttentionArgs &args = scan.attention;
  const ScoreMask &mask = args.masks[0];
  u64 outer = row;
  u32 query = divmod(outer, scan.queries), head = divmod(outer, scan.heads);
  f32 replacement = replacement_of<T>(mask);
  // Here `others` counts the keys whose scores stay as they are.
  MaskSpan found = {args.seqlen_k, 0, 0};
  with_mask_type<T>(mask, [&](auto type) {
    auto *line = at<decltype(type)>(mask.rows, outer, head, query);
    stream<2>(
        thread_index(), args.seqlen_k, BLOCK,
        [&](u32 key) { return line[key_offset<false>(mask, key)]; },
        [&](auto element, u32 key) {
          bool shows = masked(mask, element, replacement, 0) != lowest<f32>();
          bool keeps = masked(mask, element, lowest<f32>(), 0) == 0;
          if (shows)
            found = Hull()(found, {key, key + 1, keeps});
        });
  });
  found = reduce_along<BLOCK>(found, BLOCK, Hull());
  found.others = found.begin + found.others < found.end;
  if (thread_index() == 0)
    typed<MaskSpan>(args.mask_spans.data)[row] = found;
}

// No score of such factors overflows.
DEVICE bool is_moderate(f32 x) { return fabs(x) < 0x1p32f; }

template <class T> DEVICE void find_extremes(const AttentionArgs &args, u64 block) {
  constexpr u32 N = VECTOR_SIZE<T>, ACROSS = 8, DOWN = BLOCK / ACROSS;
  u64 outer = block / EXTREME_FLAGS;
  u32 key_head = divmod(outer, args.key_heads);
  bool moderate = is_moderate(args.score_scale) & is_moderate(args.softcap);
  // A run of threads takes 128 bytes of a line at a time.
  auto look = [&](u32 lines, u32 size, auto line_at) {
    ROLLED
    for (u32 line = thread_index() / ACROSS * EXTREME_FLAGS + block % EXTREME_FLAGS; line < lines;
         line += DOWN * EXTREME_FLAGS) {
      const T *from = line_at(line);
      stream<4>(
          thread_index() % ACROSS * N, size, ACROSS * N,
          [&](u32 dim) { return Vector<T, N>::load(from + dim); },
          [&](Vector<T, N> vector, u32) {
            UNROLL
            for (u32 i = 0; i < N; i++)
              moderate &= is_moderate(vector.wide(i));
          });
    }
  };
  look(args.seqlen_k, args.head_dim_v,
       [&](u32 key) { return at<T>(args.values, outer, key_head, key); });
  // A score that is replaced may be anything.
  if (DType(args.masks[0].dtype) != DType::U8) {
    look(args.seqlen_k, args.head_dim,
         [&](u32 key) { return at<T>(args.keys, outer, key_head, key); });
    look(args.seqlen_q * args.gqa_ratio.value, args.head_dim, [&](u32 query) {
      u32 member = divmod(query, args.gqa_ratio);
      return at<T>(args.queries, outer, key_head * args.gqa_ratio.value + member, query);
    });
  }
  u32 extremes = reduce_along<BLOCK>(u32(!moderate), BLOCK, Plus());
  if (thread_index() == 0)
    typed<u32>(args.extremes)[block] = extremes;
}

// The spans of the rows of one sequence and key head.
struct MaskSpans {
  const AttentionArgs &args;
  u32 outer;
  bool apply = false;

  // The whole wave takes part.
  DEVICE void open(u64 piece) {
    if (args.extremes)
      apply = !any_lane(
          typed<u32>(args.extremes)[piece * EXTREME_FLAGS + lane_index() % EXTREME_FLAGS]);
  }

  DEVICE MaskSpan of(Row row) const {
    return *at<MaskSpan>(args.mask_spans, outer, row.head, row.query);
  }

  DEVICE Span narrowed(Span span, Row row) const {
    return apply ? span.within({i32(of(row).begin), i32(of(row).end)}) : span;
  }

  // Narrows `span` for COUNT rows, and says whether they must still read the mask. The whole wave
  // takes part.
  template <u32 COUNT, class F> DEVICE bool narrow(Span &span, u32 first, F row_at) const {
    if (!apply)
      return args.mask_count > 0;
    MaskSpan all = of(row_at(first + lane_index() % COUNT));
    UNROLL
    for (u32 row = WAVE; row < COUNT; row += WAVE)
      all = Hull()(all, of(row_at(first + row + lane_index())));
    all = reduce_in_wave(all, COUNT, Hull());
    span = span.within({i32(as_scalar(all.begin)), i32(as_scalar(all.end))});
    return as_scalar(all.others);
  }
};
