// One block's part of attention: some rows of one sequence and key head, over one split of the
// keys. With more than one part to a row, it leaves partial results for `attn_combine`.

#define WAVES_PER_SIMD 2

#include "attention/mask_spans.h"
#include "attention/softmax.h"
#include "attention/stager.h"

// Cuts `span` into equal runs, at multiples of KEYS.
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
  struct Result {
    u64 line;
    // Zero for a row with no weight.
    f32 factor;
    u32 row;
  } results[WarpTile::OWNED];
  bool is_partial = args.parts > 1;
  UNROLL
  for (u32 owned = 0; owned < WarpTile::OWNED; owned++) {
    Row row = softmax.rows[owned];
    u64 line = sequence.outer * args.dst.strides[0] + row.head * args.dst.strides[1] +
               (sequence.first_query + row.query) * args.dst.strides[2];
    line = line * args.parts + part;
    f32 total = WarpTile::over_row(softmax.totals[owned], Plus());
    results[owned] = {line, is_partial ? 1 : total == 0 ? 0 : 1 / total, WarpTile::row(owned)};
    if (is_partial && WarpTile::row(owned) < rows_left && WarpTile::leads_row())
      typed<PartialSoftmax>(args.softmaxes)[line] = {softmax.peaks[owned], total};
  }
  auto store = [&](auto type) {
    using Out = decltype(type);
    Out *to = typed<Out>(is_partial ? args.partials : args.dst.data);
    warp_tile.for_each_output(results, [&](Result result, u32 dim, Quad quad) {
      auto vector = Vector<Out, 4>::rounded(
          [&](u32 i) { return result.factor == 0 ? args.unweighted : quad[i] * result.factor; });
      if (result.row < rows_left && dim < args.head_dim_v)
        vector.store(to + result.line * args.head_dim_v + dim);
    });
  };
  if (is_half<T> && is_partial)
    store(f32());
  else
    store(T());
}

template <class P> DEVICE void attn_block(const AttentionArgs &args, u64 block) {
  using T = typename P::T;
  using WarpTile = WarpTileOf<P>;
  constexpr u32 SHARE = P::KEYS / P::SHARES;
  SHARED typename WarpTile::Staged staged;

  u32 split = divmod(block, args.splits);
  u32 neighbour = P::FEW ? 0 : divmod(block, args.interleaved);
  // Under a causal mask the last rows take longest, so they start first.
  u32 first_row = (args.row_tiles.value - 1 - divmod(block, args.row_tiles)) * P::ROWS;
  u64 piece = block = block * args.interleaved.value + neighbour;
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
  MaskSpans shown{args, sequence.outer};
  if constexpr (!P::FEW && !P::ANY_MASKS)
    shown.open(piece);
  Span span = seen_by(first_row, P::ROWS);
  shown.narrow<P::ROWS>(span, first_row, row_at);
  constexpr u32 UNIT = P::FEW ? P::KEYS : WarpTile::STEP;
  span = split_of<UNIT>(span, split, args.splits);
  i32 first_tile = span.begin & -UNIT;
  KeyStager<P, WarpTile> stager{{}, args, sequence, key_head, span};
  stager.find_page(first_tile);
  stager.fetch(first_tile);

  u32 warp_tile_index = wave_index() / WarpTile::WAVES, share = warp_tile_index % P::SHARES;
  u32 warp_tile_row = first_row + warp_tile_index / P::SHARES * WarpTile::ROWS;
  Span seen =
      warp_tile_row < row_count ? seen_by(warp_tile_row, WarpTile::ROWS).within(span) : Span{};
  bool reads_mask = shown.narrow<WarpTile::ROWS>(seen, warp_tile_row, row_at);
  Softmax<WarpTile, P::ANY_MASKS> softmax(args, sequence, reads_mask);
  UNROLL
  for (u32 owned = 0; owned < WarpTile::OWNED; owned++) {
    Row row = row_at(warp_tile_row + WarpTile::row(owned));
    softmax.start(owned, row, shown.narrowed(sequence.visible(args, row.query), row));
  }
  WarpTile warp_tile;
  warp_tile.load_queries(softmax.rows, [&](auto &vector, Row row, u32 dim) {
    const T *line = at<T>(args.queries, sequence.outer, row.head, sequence.first_query + row.query);
    vector = {};
    if (dim < args.head_dim)
      vector = vector.load(line + dim);
  });

  ROLLED
  for (i32 tile = first_tile; tile < span.end; tile += P::KEYS) {
    stager.place(staged);
    // Few rows wait for memory, so their loads start as early as they can stay in flight.
    constexpr bool FETCHES_FIRST = P::FEW && !BARRIER_WAITS_FOR_LOADS;
    if constexpr (!FETCHES_FIRST)
      barrier();
    stager.fetch(tile + P::KEYS);
    if constexpr (FETCHES_FIRST)
      barrier();
    ROLLED
    for (u32 step = 0; step < SHARE; step += WarpTile::STEP) {
      u32 key = share * SHARE + step;
      bool active = seen.overlaps(tile + key, WarpTile::STEP);
      typename WarpTile::Scores scores = {};
      if (active)
        scores = warp_tile.score(args.head_dim, staged, key);
      WarpTile::join(scores, staged, active);
      if (active) {
        softmax.weigh(scores, tile + key, warp_tile);
        warp_tile.accumulate(args, scores, staged, key);
      }
    }
    barrier();
  }
  stager.report_bad_page();
  if (warp_tile_row < row_count)
    store_rows(read_here(args), warp_tile, softmax, row_count - warp_tile_row,
               split * P::SHARES + share);
}
