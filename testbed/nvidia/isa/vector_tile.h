// VectorTile<T> on tensor cores. A lane names a vector, and the warp shares out what they hold.

template <class T> struct VectorTile<T, When<has_matrix_cores<T>>> {
  static constexpr u32 VECTORS = 2, OWN = 1, LEFT_LINES = 1, RIGHT_LINES = 1;
  using Left = Array<DepthVector<T>, 1>;
  using Right = Left;

  static DEVICE u32 left_line(u32) { return lane_index() % TILE; }
  static DEVICE u32 right_line(u32) { return Tile<T>::right_line(); }
  static DEVICE u32 first_vector(bool is_left) { return lane_index() / (is_left ? TILE : 8) % 2; }
  static DEVICE DepthVector<T> read(const DepthVector<T> *from) {
    return bit_cast<DepthVector<T>>(load_matrices(from));
  }

  static DEVICE void multiply_add(TileSums<T> &sums, const Left &left, const Right &right) {
    using Operand = typename Tile<T>::Left;
    Tile<T>::multiply_add(sums, bit_cast<Operand>(left), bit_cast<Operand>(right));
  }

  static DEVICE void finish_here(TileSums<T> &) {}
};
