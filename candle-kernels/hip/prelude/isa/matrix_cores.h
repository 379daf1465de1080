// Tile<T> on WMMA and MFMA, for the types that a target has them for.

template <class E, u32 N> using ExtVector = E __attribute__((ext_vector_type(N)));

// On all of AMD's matrix cores, a lane holds N elements of the row or column `lane % 16`, and
// sums of that column. The runs of 16 lanes share the depth, unless N is all of it.
template <class T, u32 TILE_DEPTH, u32 N> struct MatrixCore {
  static constexpr u32 DEPTH = TILE_DEPTH;
  using Element = Choose<same<T, f16>, _Float16, Choose<same<T, bf16>, i16, T>>;
  using Left = Choose<N == 1, Element, ExtVector<Element, N>>;
  using Right = Left;
  using Sums = ExtVector<Wide<T>, TILE_ITEMS>;

  static DEVICE u32 run() { return lane_index() / TILE; }
  static DEVICE u32 row(u32 item) { return run() * TILE_ITEMS + item; }
  static DEVICE u32 column(u32) { return lane_index() % TILE; }

  // An operand from the lanes' own registers. Each has DEPTH / DEPTH_GROUPS elements of its lines.
  static constexpr u32 OWNED_LINES = 1, DEPTH_GROUPS = DEPTH / N;
  static DEVICE u32 owned_line(u32) { return lane_index() % TILE; }
  static DEVICE u32 depth_group() { return run() % DEPTH_GROUPS; }
  static DEVICE Left operand_of(const Array<Vector<T, N>, 1> &parts) {
    return bit_cast<Left>(parts);
  }

  static DEVICE Left load_left(const T *rows, u32 pitch) {
    constexpr u32 PART = least(N, VECTOR_SIZE<T>);
    const T *start = rows + lane_index() % TILE * pitch + run() * N % DEPTH;
    Array<Vector<T, PART>, N / PART> parts;
    UNROLL
    for (u32 i = 0; i < N / PART; i++)
      parts[i] = Vector<T, PART>::load(start + i * PART);
    return bit_cast<Left>(parts);
  }
  static DEVICE Right load_right(const T *columns, u32 pitch) { return load_left(columns, pitch); }
};

#define MULTIPLY_ADD(T, instruction, ...)                                                          \
  static DEVICE void multiply_add(TileSums<T> &sums, Left left, Right right) {                     \
    sums = bit_cast<TileSums<T>>(                                                                  \
        __builtin_amdgcn_##instruction(left, right, bit_cast<Sums>(sums), ##__VA_ARGS__));         \
  }

// gfx1170 and its kin count as gfx11, but have only RDNA4's form of WMMA.
#if defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) ||                        \
    defined(__gfx1103__) || defined(__gfx1150__) || defined(__gfx1151__) ||                        \
    defined(__gfx1152__) || defined(__gfx1153__) || defined(__gfx11_generic__)

template <class T> struct InterleavedRows : MatrixCore<T, 16, 16> {
  static DEVICE u32 row(u32 item) { return 2 * item + lane_index() / TILE; }

  // Both halves of the wave must hold all of an operand, so each makes half of it and they trade.
  static constexpr u32 DEPTH_GROUPS = 2;
  static DEVICE u32 depth_group() { return lane_index() / TILE; }
  static DEVICE auto operand_of(const Array<Vector<T, 8>, 1> &parts) {
    Array<u32, 8> words;
    UNROLL
    for (u32 i = 0; i < 4; i++) {
      u32 own = parts[0].words[i], other = word_of_lane_xor<TILE>(own);
      words[i] = depth_group() ? other : own, words[i + 4] = depth_group() ? own : other;
    }
    return bit_cast<typename MatrixCore<T, 16, 16>::Left>(words);
  }
};
template <> struct Tile<f16> : InterleavedRows<f16> {
  MULTIPLY_ADD(f16, wmma_f32_16x16x16_f16_w32)
};
template <> struct Tile<bf16> : InterleavedRows<bf16> {
  MULTIPLY_ADD(bf16, wmma_f32_16x16x16_bf16_w32)
};

#elif defined(__gfx1200__) || defined(__gfx1201__) || defined(__gfx12_generic__) ||                \
    (defined(__GFX11__) && __has_builtin(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12))

template <> struct Tile<f16> : MatrixCore<f16, 16, 8> {
  MULTIPLY_ADD(f16, wmma_f32_16x16x16_f16_w32_gfx12)
};
template <> struct Tile<bf16> : MatrixCore<bf16, 16, 8> {
  MULTIPLY_ADD(bf16, wmma_f32_16x16x16_bf16_w32_gfx12)
};

#elif defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) ||  \
    defined(__gfx9_4_generic__)

template <> struct Tile<f16> : MatrixCore<f16, 16, 4> {
  MULTIPLY_ADD(f16, mfma_f32_16x16x16f16, 0, 0, 0)
};
template <> struct Tile<f32> : MatrixCore<f32, 4, 1> {
  MULTIPLY_ADD(f32, mfma_f32_16x16x4f32, 0, 0, 0)
};
#if !defined(__gfx908__)
template <> struct Tile<bf16> : MatrixCore<bf16, 16, 4> {
  MULTIPLY_ADD(bf16, mfma_f32_16x16x16bf16_1k, 0, 0, 0)
};
template <> struct Tile<f64> : MatrixCore<f64, 4, 1> {
  static DEVICE u32 row(u32 item) { return run() + 4 * item; }
  MULTIPLY_ADD(f64, mfma_f64_16x16x4f64, 0, 0, 0)
};
#endif

#endif
