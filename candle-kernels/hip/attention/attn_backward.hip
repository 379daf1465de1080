// Attention's gradients. The CUDA backend has no counterpart.
//
// There are two launches, so that no sum needs atomics. In the first a block holds queries and
// walks over keys, as the forward pass does. It finds each row's softmax again on the way, and
// leaves that for the second, in which a block holds keys and walks over the queries that see them.
//
// Each wave has two warp tiles. One multiplies queries by keys, and the other the result's
// gradient by values. Whichever side a block holds plays the part of the tiles' queries.

#define WAVES_PER_SIMD 2

#include "attention/backward_plan.h"
#include "attention/softmax.h"
#include "attention/stager.h"

// Keeps the weights of an f16 product in range, whatever the size of the gradients. They are
// multiplied by a factor for each held line, which falls as larger ones come.
template <class WarpTile> struct Lift {
  static constexpr bool IS_NEEDED =
      same<typename WarpTile::T, f16> && has_tile_chain<typename WarpTile::T>;
  Array<f32, WarpTile::OWNED> factors;

  DEVICE Lift() {
    UNROLL
    for (f32 &factor : factors.items)
      factor = IS_NEEDED ? 0x1p60f : 1;
  }

  DEVICE void apply(typename WarpTile::Scores &weights, WarpTile &tile) {
    if constexpr (IS_NEEDED) {
      Array<f32, WarpTile::OWNED> largest = {}, changes;
      bool overflows = false;
      UNROLL
      for (u32 item = 0; item < WarpTile::ITEMS; item++)
        largest[tile.owner(item)] = fmax(largest[tile.owner(item)], fabs(weights[item]));
      UNROLL
      for (u32 owned = 0; owned < WarpTile::OWNED; owned++)
        overflows |= largest[owned] * factors[owned] > 0x1p15f;
      if (any_lane(overflows)) {
        UNROLL
        for (u32 owned = 0; owned < WarpTile::OWNED; owned++) {
          f32 lifted = WarpTile::over_row(largest[owned], Larger()) * factors[owned];
          changes[owned] = lifted > 0x1p15f ? 0x1p12f * rough_reciprocal(lifted) : 1;
          factors[owned] *= changes[owned];
        }
        tile.rescale(changes);
      }
      UNROLL
      for (u32 item = 0; item < WarpTile::ITEMS; item++)
        weights[item] *= factors[tile.owner(item)];
    }
  }
};

template <class P, bool HOLDS_KEYS> struct BackwardBlock {
  using T = typename P::T;
  using WarpTile = WarpTileOf<P>;
  using Scores = typename WarpTile::Scores;
  using Shares = StagerShares<P>;
  static constexpr u32 OWNED = WarpTile::OWNED, ITEMS = WarpTile::ITEMS, STEP = WarpTile::STEP;
  // As in the forward pass.
  static constexpr f32 LIFT = same<T, f16> ? 15 : 0;

  // The waves of a wide head add up their scores in the staged lines, if those are used up by then.
  static constexpr u32 EXCHANGED = WarpTile::WAVES > 1 ? ITEMS *BLOCK : 1;
  static constexpr bool EXCHANGES_IN_PLACE =
      STEP == P::KEYS && EXCHANGED * sizeof(f32) <= sizeof(WarpTile::Staged::keys);
  struct Shared {
    typename WarpTile::Staged staged[2];
    struct alignas(16) {
      f32 keys[EXCHANGES_IN_PLACE ? 1 : EXCHANGED];
    } exchange;
    alignas(16) f32 peaks[P::KEYS], shifts[P::KEYS], deltas[HOLDS_KEYS ? P::KEYS : P::ROWS];
  };

  const AttentionBackwardArgs &all;
  const AttentionArgs &args = all.attention;
  const Sequence &sequence;
  Shared &shared;
  // Of the held side.
  u32 head, first_line;
  u32 count = HOLDS_KEYS ? sequence.keys : sequence.queries;
  u32 wave_line = first_line + wave_index() / WarpTile::WAVES * WarpTile::ROWS;

  WarpTile tiles[2];
  Lift<WarpTile> lift;
  // For held queries.
  Array<f32, OWNED> peaks, totals, deltas;
  // What is on its way to shared memory.
  Run<T, Shares::RUN> fetched[2][Shares::COLUMNS];
  RowSoftmax fetched_row;

  // Lines past the end repeat the last, and are not stored.
  DEVICE u32 line(u32 owned) const { return least(wave_line + WarpTile::row(owned), count - 1); }

  // The walked lines that a held one meets. Both ends grow with `held`.
  DEVICE Span met_by(u32 held) const {
    i32 lead = sequence.keys - sequence.queries, here = HOLDS_KEYS ? held - lead : held + lead;
    i32 before = args.window[HOLDS_KEYS], after = args.window[!HOLDS_KEYS];
    i32 end = HOLDS_KEYS ? sequence.queries : sequence.keys;
    return {greatest(here - before, 0), greatest(least(here + after + 1, end), 0)};
  }
  DEVICE Span met_by(u32 first, u32 lines) const {
    return {met_by(first).begin, met_by(least(first + lines, count) - 1).end};
  }

  // Of queries and the result's gradient, or of keys and values.
  DEVICE const T *line_of(bool is_key, u32 which, u32 head, u32 position) const {
    const Heads &heads =
        is_key ? (which ? args.values : args.keys) : (which ? all.gradient : args.queries);
    return at<T>(heads, sequence.outer, head,
                 (is_key ? sequence.first_key : sequence.first_query) + position);
  }
  DEVICE u32 size_of(u32 which) const { return which ? args.head_dim_v : args.head_dim; }

  DEVICE RowSoftmax *row_softmax(u32 head, u32 query) const {
    u64 outer = u64(sequence.outer) * all.heads + head;
    return typed<RowSoftmax>(all.softmaxes) + outer * args.seqlen_q + sequence.first_query + query;
  }

  // Each row's result times its gradient: the weighted mean of the weights' gradients.
  DEVICE void find_deltas() {
    constexpr u32 LANES = BLOCK / P::ROWS, N = VECTOR_SIZE<T>;
    u32 row = thread_index() / LANES, query = least(first_line + row, count - 1);
    const T *result = at<T>(args.dst, sequence.outer, head, sequence.first_query + query);
    const T *gradient = line_of(false, 1, head, query);
    f32 sum = 0;
    UNROLL_BY(4)
    for (u32 dim = thread_index() % LANES * N; dim < args.head_dim_v; dim += LANES * N)
      sum = dot(Vector<T, N>::load(result + dim), Vector<T, N>::load(gradient + dim), sum);
    shared.deltas[row] = reduce_in_wave(sum, LANES, Plus());
    barrier();
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++) {
      deltas[owned] = shared.deltas[line(owned) - first_line];
      peaks[owned] = lowest<f32>(), totals[owned] = 0;
    }
  }

  DEVICE void hold() {
    u32 lines[OWNED];
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++)
      lines[owned] = line(owned);
    UNROLL
    for (u32 which = 0; which < 2; which++)
      tiles[which].load_queries(lines, [&](auto &vector, u32 position, u32 dim) {
        vector = {};
        if (dim < size_of(which))
          vector = vector.load(line_of(HOLDS_KEYS, which, head, position) + dim);
      });
  }

  // No load has a condition. Lines past the span repeat its last, and get no weight.
  DEVICE void fetch(u32 walked_head, i32 tile, Span span) {
    UNROLL
    for (u32 both = 0; both < 2 * Shares::RUN; both++) {
      u32 which = both / Shares::RUN, i = both % Shares::RUN;
      u32 position = least<u32>(computed_here(tile + Shares::first()) + i, span.end - 1);
      const T *from = line_of(!HOLDS_KEYS, which, walked_head, position);
      UNROLL
      for (u32 column = 0; column < Shares::COLUMNS; column++)
        fetched[which][column][i] = DepthVector<T>::load(
            from + least(Shares::dim(column), size_of(which) - VECTOR_SIZE<T>));
    }
    if constexpr (HOLDS_KEYS)
      fetched_row =
          *row_softmax(walked_head, least<u32>(tile + thread_index() % P::KEYS, span.end - 1));
  }

  // Past the head's size the held lines are zero, and the outputs are not stored.
  DEVICE void place() {
    UNROLL
    for (u32 both = 0; both < 2 * Shares::COLUMNS; both++) {
      u32 which = both / Shares::COLUMNS, column = both % Shares::COLUMNS;
      u32 first = Shares::first(), dim = Shares::dim(column);
      WarpTile::place_keys(shared.staged[which], first, dim, fetched[which][column]);
      if (HOLDS_KEYS || which == 0)
        WarpTile::place_values(shared.staged[which], first, dim, fetched[which][column]);
    }
    if (u32 row = thread_index(); HOLDS_KEYS && row < P::KEYS) {
      shared.peaks[row] = fetched_row.peak, shared.shifts[row] = fetched_row.shift;
      shared.deltas[row] = fetched_row.delta;
    }
  }

  // Calls `visit(item, owned, walked)`.
  template <class F> static DEVICE void for_each(i32 first, F visit) {
    first += WarpTile::lane_key();
    UNROLL
    for (u32 item = 0; item < ITEMS; item++)
      visit(item, WarpTile::owner(item), first + i32(WarpTile::key(item)));
  }

  // Calls `visit(item, query, key)`, with positions that exist.
  template <class F> DEVICE void for_each_pair(i32 first, F visit) const {
    u32 last = (HOLDS_KEYS ? sequence.queries : sequence.keys) - 1;
    for_each(computed_here(first), [&](u32 item, u32 owned, u32 walked) {
      u32 held = line(owned);
      walked = least(walked, last);
      visit(item, HOLDS_KEYS ? walked : held, HOLDS_KEYS ? held : walked);
    });
  }

  // As the forward pass does. A cap's slope goes to `slopes`.
  DEVICE void adjust(Scores &scores, Scores &slopes, u32 query_head, i32 first) const {
    const AttentionArgs &args = read_here(this->args);
    for_each(0, [&](u32 item, u32, i32) { scores[item] *= args.score_scale; });
    if (args.softcap != 0)
      for_each(0, [&](u32 item, u32, i32) {
        f32 capped = tanh_for<T>(scores[item]);
        scores[item] = args.softcap * capped;
        slopes[item] *= fma(-capped, capped, 1.0f);
      });
    if (args.alibi_slopes) {
      f32 slope = typed<f32>(args.alibi_slopes)[query_head];
      for_each_pair(first, [&](u32 item, u32 query, u32 key) {
        scores[item] = fma(-slope, fabs(f32(sequence.position(query) - i32(key))), scores[item]);
      });
    }
    const ScoreMask &mask = args.masks[0];
    auto apply_mask = [&](auto type) {
      for_each_pair(first, [&](u32 item, u32 query, u32 key) {
        if (item % 4 == 0)
          keep_order();
        auto *row = at<decltype(type)>(mask.rows, sequence.outer, query_head, query);
        scores[item] = masked(mask, row[key_offset<false>(mask, key)], lowest<f32>(), scores[item]);
      });
    };
    if (args.mask_count == 0)
      return;
    if (DType(mask.dtype) == DType::U8)
      apply_mask(u8());
    else if (is_half<T> && DType(mask.dtype) == DType::F32)
      apply_mask(f32());
    else
      apply_mask(T());
  }

  DEVICE void hide(Scores &scores, i32 first) const {
    Span common = {met_by(least(wave_line + WarpTile::ROWS, count) - 1).begin,
                   met_by(wave_line).end};
    if (common.covers(first, STEP))
      return;
    for_each(computed_here(first), [&](u32 item, u32 owned, i32 walked) {
      scores[item] = met_by(line(owned)).covers(walked, 1) ? scores[item] : lowest<f32>();
    });
  }

  // `slopes` are the gradients of the weights at first, and of the scores at last.
  DEVICE void step(Scores &scores, Scores &slopes, u32 query_head, i32 tile, u32 offset) {
    for_each(offset, [&](u32 item, u32 owned, i32 row) {
      slopes[item] -= HOLDS_KEYS ? shared.deltas[row] : deltas[owned];
    });
    if (args.adjusts)
      adjust(scores, slopes, query_head, tile + offset);
    hide(scores, tile + offset);
    if constexpr (!HOLDS_KEYS)
      follow_peaks(scores, peaks, totals, args.exponent_scale, tiles[0]);
    for_each(offset, [&](u32 item, u32 owned, i32 row) {
      f32 gap = scores[item] - (HOLDS_KEYS ? shared.peaks[row] : finite_peak(peaks[owned]));
      scores[item] =
          rough_exp2(fma(gap, args.exponent_scale, HOLDS_KEYS ? shared.shifts[row] : LIFT));
      slopes[item] *= scores[item];
      if constexpr (!HOLDS_KEYS)
        totals[owned] += scores[item];
    });
    if constexpr (HOLDS_KEYS)
      tiles[1].add_weighted(args.head_dim_v, scores, shared.staged[1], offset);
    lift.apply(slopes, tiles[0]);
    tiles[0].add_weighted(args.head_dim, slopes, shared.staged[0], offset);
  }

  DEVICE void walk() {
    Span span = met_by(first_line, P::ROWS);
    Span own = wave_line < count ? met_by(wave_line, WarpTile::ROWS) : Span{};
    if (span.begin >= span.end)
      return;
    // Held keys meet each query head of their group in turn.
    u32 key_head = head;
    divmod(key_head, args.gqa_ratio);
    u32 walked_head = HOLDS_KEYS ? head * args.gqa_ratio.value : key_head;
    u32 last_head = walked_head + (HOLDS_KEYS ? args.gqa_ratio.value - 1 : 0);
    i32 tile = span.begin;
    fetch(walked_head, tile, span);
    ROLLED
    while (walked_head <= last_head) {
      bool is_last = tile + i32(P::KEYS) >= span.end;
      i32 next = is_last ? span.begin : tile + P::KEYS;
      place();
      barrier();
      fetch(least(walked_head + is_last, last_head), next, span);
      ROLLED
      for (u32 offset = 0; offset < P::KEYS; offset += STEP) {
        bool active = own.overlaps(tile + offset, STEP);
        Scores found[2] = {};
        UNROLL
        for (u32 which = 0; which < 2; which++) {
          if (active)
            found[which] = tiles[which].score(size_of(which), shared.staged[which], offset);
          if constexpr (EXCHANGES_IN_PLACE)
            WarpTile::join(found[which], shared.staged[which], active);
          else
            WarpTile::join(found[which], shared.exchange, active);
        }
        if (active)
          step(found[0], found[1], HOLDS_KEYS ? walked_head : head, tile, offset);
      }
      barrier();
      tile = next, walked_head += is_last;
    }
  }

  DEVICE void store(u32 which, const Heads &to, const Array<f32, OWNED> &factors) const {
    struct Result {
      u32 line;
      f32 factor;
    } results[OWNED];
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++)
      results[owned] = {wave_line + WarpTile::row(owned), factors[owned]};
    u32 first = HOLDS_KEYS ? sequence.first_key : sequence.first_query;
    tiles[which].for_each_output(results, [&](Result result, u32 dim, Quad quad) {
      auto vector = Vector<T, 4>::rounded([&](u32 i) { return quad[i] * result.factor; });
      if (result.line < count && dim < size_of(which))
        vector.store(const_cast<T *>(at<T>(to, sequence.outer, head, first + result.line)) + dim);
    });
  }

  DEVICE void run() {
    if constexpr (!HOLDS_KEYS)
      find_deltas();
    hold();
    walk();
    const AttentionBackwardArgs &all = read_here(this->all);
    constexpr f32 UNLIFT = 1.0f / (1 << u32(LIFT));
    Array<f32, OWNED> factors, unlifts;
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++) {
      f32 share = unlifts[owned] = UNLIFT;
      if constexpr (!HOLDS_KEYS) {
        f32 total = WarpTile::over_row(totals[owned], Plus());
        share = total == 0 ? 0 : 1 / total;
        f32 shift = total == 0 ? 0 : LIFT - log(total * UNLIFT) * 1.44269504f;
        if (WarpTile::leads_row() && wave_line + WarpTile::row(owned) < count)
          *row_softmax(head, line(owned)) = {finite_peak(peaks[owned]), shift, deltas[owned]};
      }
      factors[owned] = all.scale * share / lift.factors[owned];
    }
    store(0, all.results[HOLDS_KEYS], factors);
    if constexpr (HOLDS_KEYS)
      store(1, all.results[2], unlifts);
  }
};

template <AttnBackward HEAD, class T, bool HOLDS_KEYS>
DEVICE void attn_backward(const AttentionBackwardArgs &all, u64 block) {
  using P = BackwardPlan<T, BASE_HEAD_DIM << u32(HEAD), HOLDS_KEYS>;
  using Block = BackwardBlock<P, HOLDS_KEYS>;
  SHARED typename Block::Shared shared;
  const AttentionArgs &args = all.attention;
  u32 neighbour = divmod(block, args.interleaved), tile = divmod(block, args.row_tiles);
  block = block * args.interleaved.value + neighbour;
  u32 head = divmod(block, args.key_heads);
  Sequence sequence(args, block);
  if constexpr (HOLDS_KEYS) {
    // A packed sequence may have more keys than the host was told of.
    ROLLED
    for (u32 first = tile * P::ROWS; first < sequence.keys && sequence.queries > 0;
         first += args.row_tiles.value * P::ROWS)
      Block{all, args, sequence, shared, head, first}.run();
  } else {
    // Under a causal mask the last queries take longest, so they start first.
    u32 first = (args.row_tiles.value - 1 - tile) * P::ROWS;
    if (first < sequence.queries)
      Block{all, args, sequence, shared, head, first}.run();
  }
}

template <AttnBackward HEAD, class T>
DEVICE void attn_backward_q(const AttentionBackwardArgs &args, u64 block) {
  attn_backward<HEAD, T, false>(args, block);
}

template <AttnBackward HEAD, class T>
DEVICE void attn_backward_kv(const AttentionBackwardArgs &args, u64 block) {
  attn_backward<HEAD, T, true>(args, block);
}
