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
  DEVICE void run(Shared &shared, Left left, Right right, u32 count) {
    constexpr u32 PERIOD = Left::PERIOD > Right::PERIOD ? Left::PERIOD : Right::PERIOD;
    constexpr u32 TRIP = PERIOD > 2 ? PERIOD : 2;
    // Where the barrier waits, a fetch follows it, and needs the whole slice to arrive.
    constexpr bool IS_EARLY =
        places_early<Right> && BUFFERS == 2 && Base::STEPS == 2 && !BARRIER_WAITS_FOR_LOADS;
    auto place_right = [&](u32 first, u32 i) {
      right.place(shared.slices[i % BUFFERS].right, first + i, i % Right::PERIOD);
    };
    auto stage = [&](u32 first, u32 i, bool with_right) {
      left.place(shared.slices[i % BUFFERS].left, first + i, i % Left::PERIOD);
      if (with_right)
        place_right(first, i);
      barrier_with([&] {
        if ((i + 1) % Left::PERIOD == 0)
          left.fetch(first + i + 1);
        if ((i + 1) % Right::PERIOD == 0)
          right.fetch(first + i + 1);
      });
    };
    auto left_at = [&](u32 i) {
      return shared.slices[i % BUFFERS].left.template reader<true>(Base::first_row());
    };
    auto right_at = [&](u32 i) {
      return shared.slices[i % BUFFERS].right.template reader<false>(Base::first_column());
    };
    left.fetch(0);
    right.fetch(0);
    stage(0, 0, true);
    ROLLED
    for (u32 first = 0;; first += TRIP) {
      UNROLL
      for (u32 i = 0; i < TRIP; i++) {
        this->multiply_slice(left_at(i), right_at(i), [&] {
          if (IS_EARLY)
            place_right(first, i + 1);
        });
        if (BUFFERS == 1)
          barrier();
        stage(first, i + 1, !IS_EARLY);
        if (i % 2 == 1 && first + i + 1 >= count)
          return;
      }
    }
  }
};
