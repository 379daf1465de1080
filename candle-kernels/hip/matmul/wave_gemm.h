// The sums of a block's tile of a GEMM, and how its waves add slices of the depth to them.

#include "prelude/tile_chain.h"
#include "prelude/vector_tile.h"

template <class T> constexpr u32 SLICE = SLICE_VECTORS *VECTOR_SIZE<T>;

// A slice of LINES rows or columns, in shared memory. The lines' first vectors lie side by side,
// then their second, and so on, each in another order. So no access has a bank conflict, whether
// neighbouring lanes take neighbouring lines or the vectors of one.
template <class T, u32 LINES> struct Slice {
  DepthVector<T> vectors[SLICE_VECTORS * LINES];

  static DEVICE u32 place(u32 line, u32 vector) { return vector * LINES + (line ^ 2 * vector); }
  // `more_lines` is a multiple of 8.
  DEVICE DepthVector<T> &at(u32 line, u32 vector, u32 more_lines) {
    char *start = reinterpret_cast<char *>(vectors + more_lines);
    // One register then serves every `more_lines`, which the instructions add as constants.
    return *reinterpret_cast<DepthVector<T> *>(start + opaque(16 * place(line, vector)));
  }

  // For `WaveGemm`, from the line `first` on, which starts a tile.
  template <bool LEFT> DEVICE auto reader(u32 first) {
    return [this, first](u32 tile, u32 i, u32 vector) {
      u32 line = LEFT ? VectorTile<T>::left_line(i) : VectorTile<T>::right_line(i);
      return &at(first + line, vector, tile * TILE);
    };
  }
};

// A wave takes DOWN × ACROSS matrix tiles. An operand is given by `at(tile, i, vector)`: where that
// vector of the lane's line number `i` in that tile is.
template <class T, u32 DOWN, u32 ACROSS> struct WaveGemm {
  using Step = VectorTile<T>;
  static constexpr u32 STEPS = SLICE_VECTORS / Step::VECTORS;

  TileSums<T> sums[DOWN][ACROSS] = {};

  template <bool LEFT, class F> static DEVICE auto read(F at, u32 tile, u32 step) {
    Choose<LEFT, typename Step::Left, typename Step::Right> operand;
    UNROLL
    for (u32 i = 0; i < sizeof(operand) / 16; i++)
      operand[i] = Step::read(
          at(tile, i / Step::OWN, step * Step::VECTORS + Step::first_vector(LEFT) + i % Step::OWN));
    return operand;
  }

  template <class L, class R> DEVICE void multiply_step(L left_at, R right_at, u32 step) {
    typename Step::Right rights[ACROSS];
    UNROLL
    for (u32 j = 0; j < ACROSS; j++)
      rights[j] = read<false>(right_at, j, step);
    // Left to itself, AMD's compiler reads so far ahead that it spills. Plain arithmetic has enough
    // to do with each operand, and reads none ahead.
    constexpr u32 AHEAD = has_matrix_cores<T>;
    typename Step::Left lefts[DOWN];
    UNROLL
    for (u32 i = 0; i < DOWN + AHEAD; i++) {
      if (i < DOWN)
        lefts[i] = read<true>(left_at, i, step);
      UNROLL
      for (u32 j = 0; j < ACROSS && i >= AHEAD; j++)
        Step::multiply_add(sums[i - AHEAD][j], lefts[i - AHEAD], rights[j]);
      keep_order();
    }
  }

  // Otherwise products sink into later blocks, and their operands stay in registers until then.
  DEVICE void finish_here() {
    UNROLL
    for (u32 i = 0; i < DOWN * ACROSS; i++)
      Step::finish_here(sums[i / ACROSS][i % ACROSS]);
    keep_order();
  }

  // It calls `halfway` if there are two steps.
  template <class L, class R, class F>
  DEVICE void multiply_slice(L left_at, R right_at, F halfway) {
    UNROLL_BY((has_matrix_cores<T> ? STEPS : 1))
    for (u32 step = 0; step < STEPS; step++) {
      multiply_step(left_at, right_at, step);
      if (STEPS == 2 && step == 0)
        halfway();
    }
    finish_here();
  }

  // It calls `staging` once the slice has been read. Where its barrier lets loads pass, the last
  // products follow it, and hide it.
  template <class L, class R, class F>
  DEVICE void multiply_slice_around(L left_at, R right_at, F staging) {
    if constexpr (has_matrix_cores<T> && !BARRIER_WAITS_FOR_LOADS && CAN_HOLD_OPERANDS) {
      constexpr u32 LAST = STEPS - 1, EARLY = STEPS == 1 ? DOWN / 2 : 0;
      UNROLL
      for (u32 step = 0; step < LAST; step++)
        multiply_step(left_at, right_at, step);
      typename Step::Right rights[ACROSS];
      typename Step::Left lefts[DOWN];
      auto multiply_rows = [&](u32 first, u32 end) {
        UNROLL
        for (u32 i = first * ACROSS; i < end * ACROSS; i++)
          Step::multiply_add(sums[i / ACROSS][i % ACROSS], lefts[i / ACROSS], rights[i % ACROSS]);
      };
      UNROLL
      for (u32 j = 0; j < ACROSS; j++)
        rights[j] = read<false>(right_at, j, LAST);
      UNROLL
      for (u32 i = 0; i < DOWN; i++)
        lefts[i] = read<true>(left_at, i, LAST);
      multiply_rows(0, EARLY);
      keep_order();
      staging();
      multiply_rows(EARLY, DOWN);
      finish_here();
    } else {
      multiply_slice(left_at, right_at, [] {});
      staging();
    }
  }
};
