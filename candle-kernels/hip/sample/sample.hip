// Draws a token from the softmax of logits, among the likeliest that top-k and top-p keep. It has
// no CUDA counterpart: Candle sorts the vocabulary on the host.
//
// Nothing is sorted here. The tokens that are kept are those above some weight and the first few
// that equal it, and a radix select finds that weight, a digit in each pass. Weights are added as
// integers, so that atomics give the same sums in any order.

#include "prelude/group.h"
#include "prelude/index.h"

constexpr u32 BINS = 1 << SAMPLE_DIGIT_BITS, NO_TOKEN = ~0u;

// Of some tokens.
struct Tally {
  u64 mass;
  u32 count, padding;
  DEVICE Tally operator+(Tally other) const { return {mass + other.mass, count + other.count}; }
};

// A weight is a probability over the highest one, so its bits have 30 digits and keep its order.
struct Weight {
  u32 key;
  DEVICE Tally tally(const SampleArgs &args) const {
    return {u64(bit_cast<f32>(key) * args.mass_of_highest), 1};
  }
};

// The sum over the block's earlier threads, and over all of them.
struct Scan {
  Tally before, total;

  DEVICE Scan(Tally own) {
    constexpr u32 SIDE = 16;
    static_assert(SIDE * SIDE == BLOCK);
    SHARED Tally of_thread[BLOCK], of_run[SIDE];
    u32 thread = thread_index();
    of_thread[thread] = own;
    Tally run = reduce_in_wave(own, SIDE, [](Tally a, Tally b) { return a + b; });
    if (thread % SIDE == 0)
      of_run[thread / SIDE] = run;
    barrier();
    before = total = {};
    UNROLL_BY(4)
    for (u32 i = 0; i < SIDE; i++) {
      if (i == thread / SIDE)
        before = before + total;
      if (i < thread % SIDE)
        before = before + of_thread[thread - thread % SIDE + i];
      total = total + of_run[i];
    }
    barrier();
  }
};

// What the one thread for which `is_found` holds has found, for all of them.
template <class T> DEVICE T from_finder(bool is_found, T found) {
  SHARED T shared;
  if (is_found)
    shared = found;
  barrier();
  found = shared;
  barrier();
  return found;
}

// The digits so far of the least weight that is kept.
struct Cut {
  u32 key, ties;
  // Of the tokens whose digits are higher, and what top-p asks for.
  Tally above;
  u64 enough;

  // Whether these tokens leave no room for another.
  DEVICE bool is_full(const SampleArgs &args, Tally kept) const {
    return kept.count >= args.top_k || kept.mass >= enough;
  }

  // Adds the digit whose bin holds the last token that is kept.
  DEVICE Cut narrowed(const SampleArgs &args, u32 pass) const {
    constexpr u32 SHARE = BINS / BLOCK;
    u32 first = BINS - 1 - thread_index() * SHARE;
    Tally bins[SHARE], own = {};
    UNROLL
    for (u32 i = 0; i < SHARE; i++)
      own = own + (bins[i] = typed<Tally>(args.histograms)[pass * BINS + first - i]);
    Scan scan(own);
    Cut next = *this, found = {};
    if (pass == 0)
      next.enough = u64(fmax(ceil(f64(scan.total.mass) * args.top_p), 1.0));
    Tally end = above + scan.total;
    next.above = above + scan.before;
    bool is_found = false;
    UNROLL
    for (u32 i = 0; i < SHARE; i++) {
      Tally with = next.above + bins[i];
      bool is_last = next.is_full(args, with) || with.count == end.count;
      if (bins[i].count > 0 && !next.is_full(args, next.above) && is_last)
        found = {key << SAMPLE_DIGIT_BITS | (first - i), bins[i].count, next.above, next.enough},
        is_found = true;
      next.above = with;
    }
    return from_finder(is_found, found);
  }

  // With all its digits: how many of the tokens that have its weight are kept.
  DEVICE u32 kept_ties(const SampleArgs &args) const {
    u64 each = Weight{key}.tally(args).mass, room = least(ties, args.top_k - above.count);
    return each ? least(room, (enough - above.mass + each - 1) / each) : room;
  }
};

// The cut after `passes` passes. Each launch adds a digit, and leaves the result for the next.
DEVICE Cut cut_after(const SampleArgs &args, u32 passes, u32 block) {
  static_assert(sizeof(Cut) == SAMPLE_CUT_BYTES);
  Cut *cuts = typed<Cut>(args.cuts);
  Cut cut = (passes > 1 ? cuts[passes - 2] : Cut{}).narrowed(args, passes - 1);
  if (block == 0 && thread_index() == 0)
    cuts[passes - 1] = cut;
  return cut;
}

// A block's part of the vocabulary, of which there are at most BLOCK.
struct Part {
  const SampleArgs &args;
  u32 first, end;
  // Of all the logits. It is NaN if any is.
  f32 peak;

  static DEVICE f32 higher(f32 a, f32 b) { return a > b || a != a ? a : b; }

  DEVICE Part(const SampleArgs &args, u32 index)
      : args(args), first(index * args.part_size), end(least(first + args.part_size, args.count)) {}

  DEVICE void find_peak() {
    f32 own = typed<f32>(args.peaks)[least(thread_index(), args.parts - 1)];
    peak = reduce_along<BLOCK>(own, BLOCK, [](f32 a, f32 b) { return higher(a, b); });
  }

  DEVICE bool has_distribution() const { return peak - peak == 0; }
  DEVICE f32 logit(u32 token) const { return typed<f32>(args.logits)[token]; }
  DEVICE Weight weight_of(f32 logit) const {
    return {has_distribution() ? bit_cast<u32>(exp(logit - peak)) : 0};
  }

  template <class F> DEVICE void for_each_logit(F take) const {
    stream<4>(
        first + thread_index(), end, BLOCK, [&](u32 token) { return logit(token); },
        [&](f32 logit, u32) { take(logit); });
  }
};

DEVICE void find_peaks(const SampleArgs &args, u32 block) {
  f32 peak = lowest<f32>();
  Part(args, block).for_each_logit([&](f32 logit) { peak = Part::higher(logit, peak); });
  peak = reduce_along<BLOCK>(peak, BLOCK, [](f32 a, f32 b) { return Part::higher(a, b); });
  if (thread_index() == 0)
    typed<f32>(args.peaks)[block] = peak;
  for (u32 bin = global_thread(block); bin < args.passes * BINS; bin += args.parts * BLOCK)
    typed<Tally>(args.histograms)[bin] = {};
}

DEVICE void count_digits(const SampleArgs &args, u32 block) {
  SHARED Tally bins[BINS];
  for (u32 bin = thread_index(); bin < BINS; bin += BLOCK)
    bins[bin] = {};
  Part part(args, block);
  part.find_peak();
  u32 digits = args.pass > 0 ? cut_after(args, args.pass, block).key : 0;
  auto add = [](Tally &to, Tally tally) {
    add_atomically(&to.mass, tally.mass);
    add_atomically(&to.count, tally.count);
  };
  part.for_each_logit([&](f32 logit) {
    Weight weight = part.weight_of(logit);
    u32 high = weight.key >> (SAMPLE_PASSES - 1 - args.pass) * SAMPLE_DIGIT_BITS;
    if (high / BINS == digits)
      add(bins[high % BINS], weight.tally(args));
  });
  barrier();
  for (u32 bin = thread_index(); bin < BINS; bin += BLOCK)
    if (bins[bin].count > 0)
      add(typed<Tally>(args.histograms)[args.pass * BINS + bin], bins[bin]);
}

// The mass of a token above the cut, or the count of one that is at it.
DEVICE Tally beside(const SampleArgs &args, Weight weight, u32 cut) {
  return {weight.key > cut ? weight.tally(args).mass : 0, weight.key == cut};
}

DEVICE void sum_parts(const SampleArgs &args, u32 block) {
  Part part(args, block);
  part.find_peak();
  u32 cut = args.passes ? cut_after(args, SAMPLE_PASSES, block).key : 0;
  Tally sum = {};
  part.for_each_logit([&](f32 logit) { sum = sum + beside(args, part.weight_of(logit), cut); });
  sum = reduce_along<BLOCK>(sum, BLOCK, [](Tally a, Tally b) { return a + b; });
  if (thread_index() == 0)
    typed<Tally>(args.sums)[block] = sum;
}

// The tokens that are kept lie side by side in order, and the draw falls on one of them.
DEVICE void draw(const SampleArgs &args) {
  Cut cut = args.passes ? typed<Cut>(args.cuts)[SAMPLE_PASSES - 1] : Cut{};
  u64 each = Weight{cut.key}.tally(args).mass, ties = args.passes ? cut.kept_ties(args) : 0;
  auto kept = [&](Tally tally) { return tally.mass + least<u64>(tally.count, ties) * each; };
  u32 thread = thread_index();
  Tally own = thread < args.parts ? typed<Tally>(args.sums)[thread] : Tally{};
  Scan parts(own);
  if (kept(parts.total) == 0) {
    *typed<u32>(args.token) = NO_TOKEN;
    return;
  }
  u64 target = multiply_high(kept(parts.total), u64(args.draw) << 32);
  auto holds = [&](Tally before, Tally own) {
    return kept(before) <= target && target < kept(before + own);
  };
  // The padding carries the part's number.
  Tally before =
      from_finder(holds(parts.before, own), Tally{parts.before.mass, parts.before.count, thread});
  Part part(args, before.padding);
  part.find_peak();
  u32 share = args.part_size / BLOCK, first = least(part.first + thread * share, part.end);
  u32 end = least(first + share, part.end);
  auto tally = [&](u32 token) { return beside(args, part.weight_of(part.logit(token)), cut.key); };
  own = {};
  UNROLL_BY(4)
  for (u32 token = first; token < end; token++)
    own = own + tally(token);
  before = before + Scan(own).before;
  if (!holds(before, own))
    return;
  for (u32 token = first; token < end; before = before + tally(token++))
    if (holds(before, tally(token)))
      *typed<u32>(args.token) = token;
}

template <SampleStep STEP, class> DEVICE void sample(const SampleArgs &args, u32 block) {
  if constexpr (STEP == SampleStep::Peaks)
    find_peaks(args, block);
  else if constexpr (STEP == SampleStep::Digits)
    count_digits(args, block);
  else if constexpr (STEP == SampleStep::Sums)
    sum_parts(args, block);
  else
    draw(args);
}
