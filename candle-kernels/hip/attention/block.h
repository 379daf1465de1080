// One block's part of attention: some rows of one sequence and key head, over one split of the
// keys. With more than one part to a row, it leaves partial results for `merge_attention`.

#include "attention/softmax.h"

// Cuts `span` into equal runs of whole tiles.
template <u32 KEYS> DEVICE Span split_of(Span span, u32 split, const WideDivisor &splits) {
  u32 first = u32(span.begin) / KEYS, end = (span.end + KEYS - 1) / KEYS;
  u64 each = greatest(end, first) - first + splits.value - 1;
  peel(each, splits);
  first += split * each;
  return {greatest<i32>(span.begin, first * KEYS), least<i32>(span.end, (first + each) * KEYS)};
}

template <class Strip>
DEVICE void store_rows(const AttentionArgs &args, const Strip &strip, const Softmax<Strip> &softmax,
                       u32 rows_left, u32 part) {
  using T = typename Strip::T;
  const Sequence &sequence = softmax.sequence;
  u64 lines[Strip::OWNED];
  f32 totals[Strip::OWNED], inverses[Strip::OWNED];
  UNROLL
  for (u32 owned = 0; owned < Strip::OWNED; owned++) {
    Row row = softmax.rows[owned];
    u64 line = sequence.outer * args.dst.strides[0] + row.head * args.dst.strides[1] +
               (sequence.first_query + row.query) * args.dst.strides[2];
    lines[owned] = line * args.parts + part;
    totals[owned] = Strip::over_row(softmax.totals[owned], Plus());
    inverses[owned] = 1 / totals[owned];
  }
  auto store = [&](auto type, Address to, auto finish) {
    using Out = decltype(type);
    strip.for_each_output([&](u32 owned, u32 dim, Quad quad) {
      if (Strip::row(owned) >= rows_left || dim >= args.value_size)
        return;
      auto packet = Packet<Out, 4>::rounded([&](u32 i) { return finish(quad[i], owned); });
      packet.store(typed<Out>(to) + lines[owned] * args.value_size + dim);
    });
  };
  if (args.parts > 1) {
    store(f32(), args.partials, [](f32 sum, u32) { return sum; });
    UNROLL
    for (u32 owned = 0; owned < Strip::OWNED; owned++)
      if (Strip::row(owned) < rows_left && Strip::leads_row())
        typed<PartialSoftmax>(args.softmaxes)[lines[owned]] = {softmax.peaks[owned], totals[owned]};
  } else {
    store(T(), args.dst.data, [&](f32 sum, u32 owned) {
      return totals[owned] == 0 ? args.unweighted : sum * inverses[owned];
    });
  }
}

template <class P> DEVICE void attend_block(const AttentionArgs &args, u64 block) {
  using T = typename P::T;
  using Strip = StripOf<P>;
  constexpr u32 SHARE = P::KEYS / P::SHARES;
  SHARED typename Strip::Staged staged;

  u32 split = peel(block, args.splits);
  // Under a causal mask the last rows take longest, so they start first.
  u32 first_row = (args.row_tiles.value - 1 - peel(block, args.row_tiles)) * P::ROWS;
  u32 key_head = peel(block, args.key_heads);
  Sequence sequence(args, block);
  u32 row_count = sequence.queries * args.group.value;
  if (first_row >= row_count)
    return;

  // Rows past the end repeat the last, and are not stored.
  auto row_at = [&](u32 row) {
    u32 query = least(row, row_count - 1), member = peel(query, args.group);
    return Row{key_head * args.group.value + member, query};
  };
  auto seen_by = [&](u32 row, u32 count) {
    return Span{sequence.visible(args, row_at(row).query).begin,
                sequence.visible(args, row_at(row + count - 1).query).end};
  };
  Span span = split_of<P::KEYS>(seen_by(first_row, P::ROWS), split, args.splits);
  i32 first_tile = span.begin & -P::KEYS;
  KeyStager<P, Strip> stager{args, sequence, key_head, span};
  stager.find_page(first_tile);
  stager.fetch(first_tile);

  u32 strip_index = wave_index() / Strip::WAVES, share = strip_index % P::SHARES;
  u32 strip_row = first_row + strip_index / P::SHARES * Strip::ROWS;
  Span seen = strip_row < row_count ? seen_by(strip_row, Strip::ROWS) : Span{};
  Softmax<Strip> softmax(args, sequence);
  UNROLL
  for (u32 owned = 0; owned < Strip::OWNED; owned++)
    softmax.start(owned, row_at(strip_row + Strip::row(owned)));
  Strip strip;
  strip.load_queries([&](auto &packet, u32 owned, u32 dim) {
    Row row = softmax.rows[owned];
    const T *line = at<T>(args.queries, sequence.outer, row.head, sequence.first_query + row.query);
    packet = {};
    if (dim < args.key_size)
      packet = packet.load(line + dim);
  });

  ROLLED
  for (i32 tile = first_tile; tile < span.end; tile += P::KEYS) {
    stager.place(staged);
    stager.fetch(tile + P::KEYS);
    barrier();
    ROLLED
    for (u32 step = 0; step < SHARE; step += Strip::STEP) {
      u32 key = share * SHARE + step;
      bool active = seen.overlaps(tile + key, Strip::STEP);
      typename Strip::Scores scores = {};
      if (active)
        scores = strip.score(staged, key);
      Strip::join(scores, staged, active);
      if (active) {
        softmax.weigh(scores, tile + key, strip);
        strip.accumulate(scores, staged, key, args.precise);
      }
    }
    barrier();
  }
  if (strip_row < row_count)
    store_rows(args, strip, softmax, row_count - strip_row, split * P::SHARES + share);
}
