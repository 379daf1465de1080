// From a warp tile's raw scores to weights: what changes and hides scores, and the running softmax.

#include "attention/mask.h"
#include "attention/warp_tile.h"

template <class T> DEVICE f32 tanh_for(f32 x) {
  if constexpr (!is_half<T>)
    return tanh(x);
  // Near zero the closed form cancels.
  f32 closed = fma(-2.0f, rough_reciprocal(rough_exp2(x * 2.88539008f) + 1), 1.0f);
  return fabs(x) < 0.03f ? fma(x * x, x * (-1.0f / 3), x) : closed;
}

// A row that has seen no key yet must not subtract infinity from itself.
DEVICE f32 finite_peak(f32 peak) { return peak == lowest<f32>() ? 0 : peak; }

// Raises the peaks to the scores, and brings the totals and outputs to their scale.
template <class WarpTile, u32 OWNED>
DEVICE void follow_peaks(const typename WarpTile::Scores &scores, Array<f32, OWNED> &peaks,
                         Array<f32, OWNED> &totals, f32 exponent_scale, WarpTile &warp_tile) {
  // In f32 a weight may reach two to this power before the outputs are rescaled, which is then
  // rare.
  constexpr f32 SLACK = 3;
  Array<f32, OWNED> highest = peaks, factors;
  UNROLL
  for (u32 item = 0; item < WarpTile::ITEMS; item++)
    highest[WarpTile::owner(item)] = fmax(highest[WarpTile::owner(item)], scores[item]);
  bool rose = false;
  UNROLL
  for (u32 owned = 0; owned < OWNED; owned++)
    rose |= is_half<typename WarpTile::T>
                ? highest[owned] > peaks[owned]
                : (highest[owned] - peaks[owned]) * exponent_scale > SLACK;
  if (!any_lane(rose))
    return;
  UNROLL
  for (u32 owned = 0; owned < OWNED; owned++) {
    f32 earlier = peaks[owned];
    peaks[owned] = WarpTile::over_row(highest[owned], Larger());
    factors[owned] = rough_exp2((earlier - finite_peak(peaks[owned])) * exponent_scale);
    totals[owned] *= factors[owned];
  }
  warp_tile.rescale(factors);
}

template <class WarpTile, bool ANY_MASKS> struct Softmax {
  using T = typename WarpTile::T;
  using Scores = typename WarpTile::Scores;
  static constexpr u32 OWNED = WarpTile::OWNED, ITEMS = WarpTile::ITEMS;
  // The highest weight is two to this power. Without it, most weights of a long f16 row could be
  // subnormal, which some matrix cores take for zero.
  static constexpr f32 LIFT = same<T, f16> ? 15 : 0;

  const AttentionArgs &args;
  const Sequence &sequence;
  bool reads_mask;
  Row rows[OWNED];
  Span visible[OWNED];
  Array<f32, OWNED> peaks, totals;

  DEVICE Softmax(const AttentionArgs &args, const Sequence &sequence, bool reads_mask)
      : args(args), sequence(sequence), reads_mask(reads_mask) {}

  DEVICE void start(u32 owned, Row row, Span seen) {
    rows[owned] = row;
    visible[owned] = seen;
    peaks[owned] = lowest<f32>();
    totals[owned] = 0;
  }

  // Calls `change(score, owned, key)`.
  template <class F> static DEVICE void for_each(Scores &scores, i32 first_key, F change) {
    first_key += WarpTile::lane_key();
    UNROLL
    for (u32 item = 0; item < ITEMS; item++)
      change(scores[item], WarpTile::owner(item), first_key + i32(WarpTile::key(item)));
  }

  DEVICE void apply_alibi(Scores &scores, i32 first_key) const {
    f32 slopes[OWNED];
    i32 leads[OWNED];
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++) {
      slopes[owned] = typed<f32>(read_here(args).alibi_slopes)[computed_here(rows[owned].head)];
      leads[owned] = computed_here(sequence.position(rows[owned].query) - first_key);
      leads[owned] -= WarpTile::lane_key();
    }
    UNROLL
    for (u32 item = 0; item < ITEMS; item++) {
      f32 distance = fabs(f32(leads[WarpTile::owner(item)]) - WarpTile::key(item));
      scores[item] = fma(-slopes[WarpTile::owner(item)], distance, scores[item]);
    }
  }

  template <class Element, bool SPLIT>
  DEVICE void apply_mask(const ScoreMask &mask, f32 replacement, Scores &scores,
                         i32 first_key) const {
    u32 count = 0;
    const Element *lines[OWNED];
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++)
      lines[owned] = at<Element>(mask.rows, sequence.outer, computed_here(rows[owned].head),
                                 computed_here(rows[owned].query));
    for_each(scores, computed_here(first_key), [&](f32 &score, u32 owned, u32 key) {
      // More addresses at a time would take the registers of a third block on RDNA.
      if (count++ % 8 == 0)
        keep_order();
      Element element = lines[owned][key_offset<SPLIT>(mask, least(key, sequence.keys - 1))];
      score = masked(mask, element, replacement, score);
    });
  }

  DEVICE void adjust(Scores &scores, i32 first_key) const {
    for_each(scores, first_key, [&](f32 &score, u32, i32) { score *= args.score_scale; });
    if (args.softcap != 0)
      for_each(scores, first_key,
               [&](f32 &score, u32, i32) { score = args.softcap * tanh_for<T>(score); });
    if (args.alibi_slopes)
      apply_alibi(scores, first_key);
    if constexpr (ANY_MASKS)
      apply_any_masks(scores, first_key);
    else if (reads_mask)
      apply_plain_mask(read_here(args).masks[0], scores, first_key);
  }

  DEVICE void apply_plain_mask(const ScoreMask &mask, Scores &scores, i32 first_key) const {
    if (DType(mask.dtype) == DType::U8)
      apply_mask<u8, false>(mask, replacement_of<T>(mask), scores, first_key);
    else if (is_half<T> && DType(mask.dtype) == DType::F32)
      apply_mask<f32, false>(mask, 0, scores, first_key);
    else
      apply_mask<T, false>(mask, 0, scores, first_key);
  }

  DEVICE void apply_any_masks(Scores &scores, i32 first_key) const {
    ROLLED
    for (u32 i = 0; i < args.mask_count; i++) {
      const ScoreMask &mask = args.masks[i];
      with_mask_type<T>(mask, [&](auto type) {
        using Element = decltype(type);
        apply_mask<Element, is_float<Element>>(mask, replacement_of<T>(mask), scores, first_key);
      });
    }
  }

  DEVICE void hide(Scores &scores, i32 first_key) const {
    bool all_visible = true;
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++)
      all_visible &= visible[owned].covers(first_key, WarpTile::STEP);
    if (!all_visible)
      for_each(scores, computed_here(first_key), [&](f32 &score, u32 owned, i32 key) {
        score = visible[owned].covers(key, 1) ? score : lowest<f32>();
      });
  }

  // Turns scores into weights.
  DEVICE void weigh(Scores &scores, i32 first_key, WarpTile &warp_tile) {
    if (args.adjusts)
      adjust(scores, first_key);
    hide(scores, first_key);
    follow_peaks(scores, peaks, totals, args.exponent_scale, warp_tile);
    // The difference comes first: scaled, a mask's most negative float would overflow.
    for_each(scores, first_key, [&](f32 &score, u32 owned, i32) {
      score = rough_exp2(fma(score - finite_peak(peaks[owned]), args.exponent_scale, LIFT));
      totals[owned] += score;
    });
    if (ANY_MASKS && args.zeroed)
      apply_mask<u8, false>(args.masks[args.zeroed - 1], 0, scores, first_key);
  }
};
