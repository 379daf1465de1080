// One wave's 16 × 16 matrix tile, on the target's matrix cores where it has them for the type.
//
// Tile<T> multiplies a left operand of 16 rows by a right one of 16 columns, DEPTH deep. Both are
// loaded from shared memory in which each row or column is contiguous along the depth, and
// starts on a multiple of 16 bytes. Each lane holds TILE_ITEMS of the sums; `row` and `column`
// say which. All lanes of the wave take part in every call.

#include "prelude/dot.h"

constexpr u32 TILE = 16, TILE_ITEMS = TILE * TILE / WAVE;

template <class T> using TileSums = Array<Wide<T>, TILE_ITEMS>;

DEVICE u32 lane_index() { return thread_index() % WAVE; }

// Plain arithmetic. The lanes form a grid, and each takes every few rows and columns.
template <class T, class = void> struct Tile {
  static constexpr u32 DEPTH = sizeof(T) == 8 ? 1 : 2;
  static constexpr u32 LANES_ACROSS = 8, LANES_DOWN = WAVE / LANES_ACROSS;
  static constexpr u32 ROWS = TILE / LANES_DOWN, COLUMNS = TILE / LANES_ACROSS;
  using Line = Vector<T, DEPTH>;
  using Left = Array<Line, ROWS>;
  using Right = Array<Line, COLUMNS>;

  static DEVICE u32 row(u32 item) {
    return lane_index() / LANES_ACROSS + item / COLUMNS * LANES_DOWN;
  }
  static DEVICE u32 column(u32 item) {
    return lane_index() % LANES_ACROSS + item % COLUMNS * LANES_ACROSS;
  }

  static DEVICE Left load_left(const T *rows, u32 pitch) {
    Left left;
    UNROLL
    for (u32 i = 0; i < ROWS; i++)
      left[i] = Line::load(rows + row(i * COLUMNS) * pitch);
    return left;
  }

  static DEVICE Right load_right(const T *columns, u32 pitch) {
    Right right;
    UNROLL
    for (u32 j = 0; j < COLUMNS; j++)
      right[j] = Line::load(columns + column(j) * pitch);
    return right;
  }

  static DEVICE void multiply_add(TileSums<T> &sums, const Left &left, const Right &right) {
    UNROLL
    for (u32 item = 0; item < TILE_ITEMS; item++)
      sums[item] = dot(left[item / COLUMNS], right[item % COLUMNS], sums[item]);
  }
};

template <bool HOLDS> using When = typename Choice<HOLDS, void, int>::Type;

#include "prelude/isa/matrix_cores.h"
