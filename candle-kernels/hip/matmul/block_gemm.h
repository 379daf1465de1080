// One block's part of a GEMM, through shared memory.
//
// An operand is a stager. `fetch(slice)` loads PERIOD slices of the depth into registers, and
// `place(to, slice, i)` puts number `i` of those in shared memory. So loads are in flight while a
// slice is multiplied. None has a condition, which on AMD would make each wait for all the others:
// past the depth a stager reads some other part again, and one of the two places zeros.

#include "matmul/block_tile.h"

// The barrier after a slice has been placed. Compilers move loads down toward their use, though not
// past a barrier, so `fetch` comes first unless the barrier would wait for it.
template <class F> DEVICE void barrier_with(F fetch) {
  if (BARRIER_WAITS_FOR_LOADS)
    barrier();
  fetch();
  keep_order();
  if (!BARRIER_WAITS_FOR_LOADS)
    barrier();
}

// A stager with much arithmetic to do may ask to do it amid the products.
template <class Stager, class = void> constexpr bool places_early = false;
template <class Stager> constexpr bool places_early<Stager, When<Stager::PLACES_EARLY>> = true;

// Where loads return in order, a wait for one operand's next slice would also be one for the many
// slices that the other has just asked for. Two copies of its stager, which take turns, keep a load
// in flight past that wait.
template <class Stager, bool TAKES_TURNS> struct Prefetch {
  static constexpr u32 PERIOD = Stager::PERIOD, COPIES = TAKES_TURNS && PERIOD == 1 ? 2 : 1;
  Stager even, odd;

  DEVICE Prefetch(const Stager &stager) : even(stager), odd(stager) {}
  DEVICE Stager &of(u32 i) { return i % COPIES ? odd : even; }

  DEVICE void start() {
    UNROLL
    for (u32 i = 0; i < COPIES; i++)
      of(i).fetch(i);
  }
  template <class To> DEVICE void place(To &to, u32 first, u32 i) {
    of(i).place(to, first + i, i % PERIOD);
  }
  // Slice `first + i` has been placed.
  DEVICE void refill(u32 first, u32 i) {
    if ((i + 1) % PERIOD == 0)
      of(i).fetch(first + i + COPIES);
  }
};

template <class T, u32 ROWS, u32 COLUMNS> struct BlockGemm : BlockTile<T, ROWS, COLUMNS> {
  using Base = BlockTile<T, ROWS, COLUMNS>;
  struct Slices {
    Slice<T, ROWS> left;
    Slice<T, COLUMNS> right;
  };
  // A second buffer saves a barrier, but is not worth the room of a second block.
  static constexpr u32 BUFFERS = 4 * sizeof(Slices) < UNIT_SHARED_BYTES ? 2 : 1;
  union Shared {
    Slices slices[BUFFERS];
    typename Base::Sums sums;
  };

  // It may go on for one slice past `count`.
  template <class Left, class Right>
  DEVICE void run(Shared &shared, Left left_stager, Right right_stager, u32 count) {
    constexpr u32 PERIOD = Left::PERIOD > Right::PERIOD ? Left::PERIOD : Right::PERIOD;
    constexpr u32 TRIP = PERIOD > 2 ? PERIOD : 2;
    // The largest tiles of quantized weights lack the registers for it, and so does bf16 where it
    // is widened.
    constexpr bool TAKES_TURNS = LOADS_RETURN_IN_ORDER && !BARRIER_WAITS_FOR_LOADS && PERIOD > 1 &&
                                 (ROWS * COLUMNS <= 128 * 128 || TRIP == 2) &&
                                 (has_matrix_cores<T> || !same<T, bf16>);
    Prefetch<Left, TAKES_TURNS> left(left_stager);
    Prefetch<Right, TAKES_TURNS> right(right_stager);
    // Where the barrier waits, a fetch follows it, and needs the whole slice to arrive.
    constexpr bool IS_EARLY =
        places_early<Right> && BUFFERS == 2 && Base::STEPS == 2 && !BARRIER_WAITS_FOR_LOADS;
    auto place_right = [&](u32 first, u32 i) {
      right.place(shared.slices[i % BUFFERS].right, first, i);
    };
    // Loads start in the order of their use.
    auto refill = [&](u32 first, u32 i) {
      if constexpr (TAKES_TURNS && Left::PERIOD == 2 && Right::PERIOD == 2) {
        UNROLL
        for (u32 part = 0; part < 2 && i % 2 == 1; part++) {
          left.even.fetch_part(first + i + 1, part);
          right.even.fetch_part(first + i + 1, part);
          keep_order();
        }
      } else if constexpr (decltype(left)::COPIES == 2) {
        right.refill(first, i);
        keep_order();
        left.refill(first, i);
      } else {
        left.refill(first, i);
        if (decltype(right)::COPIES == 2)
          keep_order();
        right.refill(first, i);
      }
    };
    auto stage = [&](u32 first, u32 i, bool with_right) {
      left.place(shared.slices[i % BUFFERS].left, first, i);
      if (with_right)
        place_right(first, i);
      barrier_with([&] { refill(first, i); });
    };
    auto left_at = [&](u32 i) {
      return shared.slices[i % BUFFERS].left.template reader<true>(Base::first_row());
    };
    auto right_at = [&](u32 i) {
      return shared.slices[i % BUFFERS].right.template reader<false>(Base::first_column());
    };
    left.start();
    right.start();
    stage(0, 0, true);
    ROLLED
    for (u32 first = 0;; first += TRIP) {
      UNROLL
      for (u32 pair = 0; pair < TRIP; pair += 2) {
        // Past a second way out of the loop, the compiler would wait for both copies' loads.
        if (pair > 0 && TAKES_TURNS && first + pair >= as_scalar(computed_here(count)))
          continue;
        if (pair > 0 && !TAKES_TURNS && first + pair >= count)
          return;
        UNROLL
        for (u32 i = pair; i < pair + 2; i++) {
          this->multiply_slice(left_at(i), right_at(i), [&] {
            if (IS_EARLY)
              place_right(first, i + 1);
          });
          if (BUFFERS == 1)
            barrier();
          stage(first, i + 1, !IS_EARLY);
        }
      }
      if (first + TRIP >= count)
        return;
    }
  }
};
