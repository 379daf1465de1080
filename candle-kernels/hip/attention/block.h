// One block's part of attention: some rows of one sequence and key head, over one split of the
// keys. With more than one part to a row, it leaves partial results for `attn_combine`.

#include "attention/softmax.h"

// Cuts `span` into equal runs of whole tiles.
template <u32 KEYS> DEVICE Span split_of(Span span, u32 split, const FastDivmod64 &splits) {
  u32 first = u32(span.begin) / KEYS, end = (span.end + KEYS - 1) / KEYS;
  u64 each = greatest(end, first) - first + splits.value - 1;
  divmod(each, splits);
  first += split * each;
  return {greatest<i32>(span.begin, first * KEYS), least<i32>(span.end, (first + each) * KEYS)};
}

template <class WarpTile, bool ANY_MASKS>
DEVICE void store_rows(const AttentionArgs &args, const WarpTile &warp_tile,
                       const Softmax<WarpTile, ANY_MASKS> &softmax, u32 rows_left, u32 part) {
  using T = typename WarpTile::T;
  const Sequence &sequence = softmax.sequence;
  u64 lines[WarpTile::OWNED];
  f32 totals[WarpTile::OWNED], inverses[WarpTile::OWNED];
  UNROLL
  for (u32 owned = 0; owned < WarpTile::OWNED; owned++) {
    Row row = softmax.rows[owned];
    u64 line = sequence.outer * args.dst.strides[0] + row.head * args.dst.strides[1] +
               (sequence.first_query + row.query) * args.dst.strides[2];
    lines[owned] = line * args.parts + part;
    totals[owned] = WarpTile::over_row(softmax.totals[owned], Plus());
    inverses[owned] = 1 / totals[owned];
  }
  auto store = [&](auto type, Address to, auto finish) {
    using Out = decltype(type);
    warp_tile.for_each_output([&](u32 owned, u32 dim, Quad quad) {
      if (WarpTile::row(owned) >= rows_left || dim >= args.head_dim_v)
        return;
      auto vector = Vector<Out, 4>::rounded([&](u32 i) { return finish(quad[i], owned); });
      vector.store(typed<Out>(to) + lines[owned] * args.head_dim_v + dim);
    });
  };
  if (args.parts > 1) {
    store(f32(), args.partials, [](f32 sum, u32) { return sum; });
    UNROLL
    for (u32 owned = 0; owned < WarpTile::OWNED; owned++)
      if (WarpTile::row(owned) < rows_left && WarpTile::leads_row())
        typed<PartialSoftmax>(args.softmaxes)[lines[owned]] = {softmax.peaks[owned], totals[owned]};
  } else {
    store(T(), args.dst.data, [&](f32 sum, u32 owned) {
      return totals[owned] == 0 ? args.unweighted : sum * inverses[owned];
    });
  }
}

template <class P> DEVICE void attn_block(const AttentionArgs &args, u64 block) {
  using T = typename P::T;
  using WarpTile = WarpTileOf<P>;
  constexpr u32 SHARE = P::KEYS / P::SHARES;
  SHARED typename WarpTile::Staged staged;

  u32 split = divmod(block, args.splits);
  // Under a causal mask the last rows take longest, so they start first.
  u32 first_row = (args.row_tiles.value - 1 - divmod(block, args.row_tiles)) * P::ROWS;
  u32 key_head = divmod(block, args.key_heads);
  Sequence sequence(args, block);
  u32 row_count = sequence.queries * args.gqa_ratio.value;
  if (first_row >= row_count)
    return;

  // Rows past the end repeat the last, and are not stored.
  auto row_at = [&](u32 row) {
    u32 query = least(row, row_count - 1), member = divmod(query, args.gqa_ratio);
    return Row{key_head * args.gqa_ratio.value + member, query};
  };
  auto seen_by = [&](u32 row, u32 count) {
    return Span{sequence.visible(args, row_at(row).query).begin,
                sequence.visible(args, row_at(row + count - 1).query).end};
  };
  Span span = split_of<P::KEYS>(seen_by(first_row, P::ROWS), split, args.splits);
  i32 first_tile = span.begin & -P::KEYS;
  KeyStager<P, WarpTile> stager{args, sequence, key_head, span};
  stager.find_page(first_tile);
  stager.fetch(first_tile);

  u32 warp_tile_index = wave_index() / WarpTile::WAVES, share = warp_tile_index % P::SHARES;
  u32 warp_tile_row = first_row + warp_tile_index / P::SHARES * WarpTile::ROWS;
  Span seen = warp_tile_row < row_count ? seen_by(warp_tile_row, WarpTile::ROWS) : Span{};
  Softmax<WarpTile, P::ANY_MASKS> softmax(args, sequence);
  UNROLL
  for (u32 owned = 0; owned < WarpTile::OWNED; owned++)
    softmax.start(owned, row_at(warp_tile_row + WarpTile::row(owned)));
  WarpTile warp_tile;
  warp_tile.load_queries([&](auto &vector, u32 owned, u32 dim) {
    Row row = softmax.rows[owned];
    const T *line = at<T>(args.queries, sequence.outer, row.head, sequence.first_query + row.query);
    vector = {};
    if (dim < args.head_dim)
      vector = vector.load(line + dim);
  });

  ROLLED
  for (i32 tile = first_tile; tile < span.end; tile += P::KEYS) {
    stager.place(staged);
    stager.fetch(tile + P::KEYS);
    barrier();
    ROLLED
    for (u32 step = 0; step < SHARE; step += WarpTile::STEP) {
      u32 key = share * SHARE + step;
      bool active = seen.overlaps(tile + key, WarpTile::STEP);
      typename WarpTile::Scores scores = {};
      if (active)
        scores = warp_tile.score(staged, key);
      WarpTile::join(scores, staged, active);
      if (active) {
        softmax.weigh(scores, tile + key, warp_tile);
        warp_tile.accumulate(scores, staged, key, args.precise);
      }
    }
    barrier();
  }
  if (warp_tile_row < row_count)
    store_rows(args, warp_tile, softmax, row_count - warp_tile_row, split * P::SHARES + share);
}
