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

#if defined(__CUDACC__)

// Two mma.sync, of 8 columns each.
template <class T> struct Tile<T, When<is_half<T>>> {
  static constexpr u32 DEPTH = 16;
  using Left = Array<u32, 4>;
  using Right = Left;

  static DEVICE u32 row(u32 item) { return lane_index() / 4 + item / 2 % 2 * 8; }
  static DEVICE u32 column(u32 item) { return lane_index() % 4 * 2 + item % 2 + item / 4 * 8; }

  static DEVICE Left load_left(const T *rows, u32 pitch) {
    u32 address =
        __cvta_generic_to_shared(rows + lane_index() % 16 * pitch + lane_index() / 16 * 8);
    Left left;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(left[0]), "=r"(left[1]), "=r"(left[2]), "=r"(left[3])
                 : "r"(address)
                 : "memory");
    return left;
  }
  static DEVICE Right load_right(const T *columns, u32 pitch) { return load_left(columns, pitch); }

#define MMA(type)                                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "             \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                              \
      : "+f"(sums[4 * half]), "+f"(sums[4 * half + 1]), "+f"(sums[4 * half + 2]),                  \
        "+f"(sums[4 * half + 3])                                                                   \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[half]),                  \
        "r"(right[half + 2]))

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

#else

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
#endif
