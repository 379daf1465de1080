// Tile<T> on tensor cores.

// Each eight lanes name the rows of an 8 × 8 matrix in shared memory.
DEVICE Array<u32, 4> load_matrices(const void *row) {
  Array<u32, 4> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(u32(__cvta_generic_to_shared(row)))
               : "memory");
  return words;
}

// Two mma.sync, of 8 columns each.
template <class T> struct Tile<T, When<is_half<T>>> {
  static constexpr u32 DEPTH = 16;
  using Left = Array<u32, 4>;
  using Right = Left;

  static DEVICE u32 row(u32 item) { return lane_index() / 4 + item / 2 % 2 * 8; }
  static DEVICE u32 column(u32 item) { return lane_index() % 4 * 2 + item % 2 + item / 4 * 8; }

  static constexpr u32 OWNED_LINES = 2, DEPTH_GROUPS = 4;
  static DEVICE u32 owned_line(u32 owned) { return row(2 * owned); }
  static DEVICE u32 depth_group() { return lane_index() % DEPTH_GROUPS; }
  struct Owned {
    Array<Vector<T, 4>, 2> parts;
    DEVICE u32 word(u32 line, u32 i) const { return parts[line].words[i]; }
  };
  static DEVICE Owned operand_of(const Array<Vector<T, 4>, 2> &parts) { return {parts}; }
  static DEVICE void multiply_add(TileSums<T> &sums, const Owned &a, const Owned &b) {
    multiply_add(sums, Left{a.word(0, 0), a.word(1, 0), a.word(0, 1), a.word(1, 1)},
                 bit_cast<Right>(b));
  }

  static DEVICE Left load_left(const T *rows, u32 pitch) {
    return load_matrices(rows + lane_index() % 16 * pitch + lane_index() / 16 * 8);
  }
  // Each instruction takes two neighbouring registers of it.
  static DEVICE u32 right_line() { return lane_index() % 8 + lane_index() / 16 * 8; }
  static DEVICE Right load_right(const T *columns, u32 pitch) {
    return load_matrices(columns + right_line() * pitch + (lane_index() & 8));
  }

#define MMA(type)                                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "             \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                              \
      : "+f"(sums[4 * half]), "+f"(sums[4 * half + 1]), "+f"(sums[4 * half + 2]),                  \
        "+f"(sums[4 * half + 3])                                                                   \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[2 * half]),              \
        "r"(right[2 * half + 1]))

  static DEVICE void multiply_add(TileSums<T> &sums, const Left &left, const Right &right) {
    UNROLL
    for (u32 half = 0; half < 2; half++) {
      if constexpr (same<T, f16>)
        MMA("f16");
      else
        MMA("bf16");
    }
  }
};
