// The loop that the GEMVs of linear layers share. A team of lanes takes PAIRS pairs of lines of
// weights, and M rows of activations. The lines of a pair are neighbours, or one from each of two
// matrices. A row's sums depend on neither M nor PAIRS.
//
// These launches take microseconds, so loads are issued as early as they can be, and waited for
// late: a lane holds AHEAD units of each line, and replaces each as soon as it is used.

#include "matmul/epilogue.h"
#include "matmul/gemv_units.h"
#include "prelude/group.h"

// The columns of one output that a block takes.
struct BlockColumns {
  const GemmGroup &group;
  u32 per_pair, first, count;

  DEVICE BlockColumns(const LinearArgs &args, u32 block) : group(group_of(args, block)) {
    per_pair = group.paired ? 1 : 2;
    first = block * args.pairs_per_block * per_pair;
    count = least(args.pairs_per_block * per_pair, group.n - first);
  }

  DEVICE u32 pairs() const { return group.paired ? count : (count + 1) / 2; }
  DEVICE u32 pair_of(u32 column) const { return group.paired ? column : column / 2; }

  // Past the last column that one is read again.
  DEVICE u32 line(u32 pair, u32 side) const {
    return least(first + pair * per_pair + side * (per_pair - 1), group.n - 1);
  }

  // A column's own product comes first.
  DEVICE Values<2> products_of(u32 column, Values<2> of_pair) const {
    return {!group.paired && column % 2 ? +of_pair[1] : +of_pair[0], of_pair[1]};
  }
};

// `line_of(pair, side)` says which of its matrix's lines that is.
template <class W, u32 M, u32 PAIRS, class LineOf> struct LineDots {
  static constexpr u32 LINES = 2 * PAIRS, AHEAD = (sizeof(W) > 32 || M > 4     ? 2
                                                   : M == 1 && sizeof(W) == 16 ? 8
                                                                               : 4) /
                                                  PAIRS;
  const GemmGroup &group;
  LineOf line_of;
  u32 pairs, units, lanes_shift;
  W held[AHEAD][LINES] = {};

  DEVICE u32 lane() const { return thread_index() & ((1 << lanes_shift) - 1); }
  DEVICE u32 first_pair() const { return (thread_index() >> lanes_shift) * PAIRS; }

  DEVICE Array<u32, LINES> first_units(u32 pair) const {
    Array<u32, LINES> firsts;
    UNROLL
    for (u32 c = 0; c < LINES; c++)
      firsts[c] = line_of(least(pair + c / 2, pairs - 1), c % 2) * group.pitch;
    return firsts;
  }

  DEVICE void load(u32 slot, u32 pair, const Array<u32, LINES> &firsts, u32 start) {
    u32 at = start + (slot << lanes_shift) + lane();
    UNROLL
    for (u32 c = 0; c < LINES; c++)
      load_if((pair < pairs) & (at < units), firsts[c] + at,
              [&](u32 unit) { held[slot][c].load(PassingPlanes{group.weights[c % 2]}, unit); });
  }

  DEVICE void start() {
    Array<u32, LINES> firsts = first_units(first_pair());
    UNROLL
    for (u32 slot = 0; slot < AHEAD; slot++)
      load(slot, first_pair(), firsts, 0);
  }

  // `input(pair, row, unit, run)` gives activations. It leaves M `products` for each pair.
  template <class Input> DEVICE void finish(Values<2> *products, Input input) {
    u32 lanes = 1 << lanes_shift, pair = first_pair(), step = (BLOCK >> lanes_shift) * PAIRS;
    // A wave's teams go on together, because they exchange sums together.
    u32 earlier_pairs = (thread_index() % WAVE >> lanes_shift) * PAIRS;
    Values<M *LINES> sums = {};
    ROLLED
    for (u32 start = 0; pair - earlier_pairs < pairs;) {
      bool is_last = start + AHEAD * lanes >= units;
      u32 next_start = is_last ? 0 : start + AHEAD * lanes, next_pair = pair + is_last * step;
      Array<u32, LINES> firsts = first_units(next_pair);
      UNROLL
      for (u32 slot = 0; slot < AHEAD; slot++) {
        if (u32 at = start + slot * lanes + lane(); at < units)
          add_products(sums, held[slot], at, [&](u32 m, u32 r) { return input(pair, m, at, r); });
        load(slot, next_pair, firsts, next_start);
      }
      if (is_last) {
        sums = reduce_in_wave(sums, lanes, Each<Plus>{});
        UNROLL
        for (u32 i = 0; i < M * PAIRS; i++)
          if (lane() == 0 && pair + i % PAIRS < pairs)
            products[(pair + i % PAIRS) * M + i / PAIRS] = {sums[2 * i], sums[2 * i + 1]};
        sums = {};
      }
      start = next_start, pair = next_pair;
    }
    barrier();
  }

  template <class Input>
  static DEVICE void add_products(Values<M * LINES> &sums, const W (&weights)[LINES], u32 at,
                                  Input input) {
    // With more at once, the activations would not fit the registers.
    constexpr u32 RUNS_AT_ONCE = W::RUNS * M > 16 ? 1 : W::RUNS;
    UNROLL_BY(RUNS_AT_ONCE)
    for (u32 r = 0; r < W::RUNS; r++) {
      decltype(weights[0].run(0, 0)) runs[LINES];
      UNROLL
      for (u32 c = 0; c < LINES; c++)
        runs[c] = weights[c].run(at, r);
      UNROLL
      for (u32 m = 0; m < M; m++) {
        auto x = input(m, r);
        UNROLL
        for (u32 c = 0; c < LINES; c++)
          sums[m * LINES + c] = W::add_product(runs[c], x, sums[m * LINES + c]);
      }
    }
  }
};

template <class W, u32 M, u32 PAIRS, class LineOf>
DEVICE auto line_dots(const LinearArgs &args, const GemmGroup &group, u32 pairs, LineOf line_of) {
  return LineDots<W, M, PAIRS, LineOf>{group, line_of, pairs, args.k / W::WEIGHTS,
                                       args.lanes_shift};
}
