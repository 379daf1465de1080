// Copies between any two layouts, and fills. CUDA counterparts: fill.cu, and ucopy in unary.cu.

#include "elementwise/elementwise.h"

template <Access HOW, class T> DEVICE void copy(const ElementwiseArgs &args, u32 block) {
  elementwise<HOW, T, T>(args, block, [](auto, auto x) { return x; });
}

template <EvenAccess HOW, class T> DEVICE void fill(const ElementwiseArgs &args, u32 block) {
  T value = from_scalar<T>(args.scalars[0]);
  elementwise<Access(HOW), T>(args, block,
                              [&](auto out) { return out.of([&](u32) { return value; }); });
}

// Each thread transposes a square of vectors in its registers, so both sides move whole vectors.
template <class T>
DEVICE void transpose_vectors(const TransposeArgs &args, const T *src, T *dst, u32 tile_row,
                              u32 tile_column) {
  constexpr u32 N = VECTOR_SIZE<T>;
  // 32 lanes cover 8 × 4 squares: runs of 128 bytes written, and of 64 read.
  u32 thread = thread_index();
  u32 row = (tile_row * TRANSPOSE_SIDE + thread % 8 + thread / 128 * 8) * N;
  u32 column = (tile_column * TRANSPOSE_SIDE + thread / 8 % 16) * N;
  if (row >= args.rows || column >= args.columns)
    return;
  Vector<T, N> square[N];
  UNROLL
  for (u32 i = 0; i < N; i++)
    square[i] = Vector<T, N>::load(src + ((row + i) * args.src_pitch + column));
  UNROLL
  for (u32 j = 0; j < N; j++)
    Vector<T, N>::of([&](u32 i) {
      return square[i][j];
    }).store(dst + ((column + j) * args.dst_pitch + row));
}

template <class T>
DEVICE void transpose_elements(const TransposeArgs &args, const T *src, T *dst, u32 tile_row,
                               u32 tile_column) {
  constexpr u32 SIDE = TRANSPOSE_TILE, STEP = BLOCK / SIDE;
  // The padding puts the elements of a column in different banks.
  SHARED T tile[SIDE][SIDE + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
  u32 across = thread_index() % SIDE, down = thread_index() / SIDE;
  u32 row = tile_row * SIDE, column = tile_column * SIDE;
  // Past the edge the last element is read again, so that all loads can be in flight at once.
  T held[SIDE / STEP];
  UNROLL
  for (u32 i = 0; i < SIDE / STEP; i++)
    held[i] = src[least(row + down + i * STEP, args.rows - 1) * args.src_pitch +
                  least(column + across, args.columns - 1)];
  UNROLL
  for (u32 i = 0; i < SIDE / STEP; i++)
    tile[down + i * STEP][across] = held[i];
  barrier();
  UNROLL
  for (u32 i = 0; i < SIDE / STEP; i++)
    if (u32 j = down + i * STEP; column + j < args.columns && row + across < args.rows)
      dst[(column + j) * args.dst_pitch + row + across] = tile[across][j];
}

template <EvenAccess HOW, class T> DEVICE void transpose(const TransposeArgs &args, u32 block) {
  u32 tile_row = divmod(block, args.row_tiles);
  u32 tile_column = divmod(block, args.column_tiles);
  const T *src = typed<T>(args.src.data) + locate(args.src.indexer, block);
  T *dst = typed<T>(args.dst.data) + locate(args.dst.indexer, block);
  if constexpr (HOW == EvenAccess::Vectorized)
    transpose_vectors(args, src, dst, tile_row, tile_column);
  else
    transpose_elements(args, src, dst, tile_row, tile_column);
}
