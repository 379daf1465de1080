// Tile<T>, fed from shared memory by whole vectors of the depth, wherever those lie.
//
// A step is VECTORS vectors deep. A lane reads OWN of them, from `first_vector(is_left)` on, in
// each of its lines of a tile. Both operands take the depth in the same order, which is all that
// matters.

#include "prelude/tile.h"

template <class T> using DepthVector = Vector<T, VECTOR_SIZE<T>>;

// Plain arithmetic.
template <class T, class = void> struct VectorTile {
  static constexpr u32 VECTORS = 1, OWN = 1;
  static constexpr u32 LEFT_LINES = Tile<T>::ROWS, RIGHT_LINES = Tile<T>::COLUMNS;
  using Left = Array<DepthVector<T>, LEFT_LINES>;
  using Right = Array<DepthVector<T>, RIGHT_LINES>;

  static DEVICE u32 left_line(u32 i) { return Tile<T>::row(i * RIGHT_LINES); }
  static DEVICE u32 right_line(u32 i) { return Tile<T>::column(i); }
  static DEVICE u32 first_vector(bool) { return 0; }
  static DEVICE DepthVector<T> read(const DepthVector<T> *from) { return *from; }

  static DEVICE void multiply_add(TileSums<T> &sums, const Left &left, const Right &right) {
    UNROLL
    for (u32 item = 0; item < TILE_ITEMS; item++)
      sums[item] = dot(left[item / RIGHT_LINES], right[item % RIGHT_LINES], sums[item]);
  }

  static DEVICE void finish_here(TileSums<T> &) {}
};

template <class T> constexpr bool has_matrix_cores = Tile<T>::DEPTH > 2;

#include "prelude/isa/vector_tile.h"
