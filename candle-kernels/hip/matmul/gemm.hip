// Tiled GEMM, for GPUs and types that rocBLAS does not serve well.
// The CUDA backend has no counterpart: it calls cuBLAS.

#define WAVES_PER_SIMD 2
#include "matmul/batch.h"
#include "matmul/stagers.h"

template <class T, u32 LINES, bool ALIGNED, bool TRANSPOSED>
DEVICE auto stager(const T *first, u32 count, u64 line_stride, u64 depth_stride, u32 depth) {
  // Past the last line, or the last few that are loaded together, those are read again.
  u32 last = count - (TRANSPOSED ? TransposingStager<T, LINES>::N : 1);
  auto start = [&](u32 line) { return first + least(line, last) * (TRANSPOSED ? 1 : line_stride); };
  if constexpr (TRANSPOSED)
    return TransposingStager<T, LINES>(start, depth_stride, depth);
  else
    return LineStager<T, LINES, ALIGNED>(start, depth_stride, depth);
}

// For COLUMNS of a tile that is WIDTH wide, from `skipped` on.
template <Gemm FORM, class T, u32 ROWS, u32 COLUMNS, u32 WIDTH = COLUMNS>
DEVICE void gemm(const MatmulArgs &args, u64 block, u32 skipped = 0) {
  constexpr bool ALIGNED = FORM != Gemm::Strided;
  constexpr bool TRANSPOSE_LHS = FORM == Gemm::TT || FORM == Gemm::TN;
  constexpr bool TRANSPOSE_RHS = FORM == Gemm::NN || FORM == Gemm::TN;
  const Matrix &lhs = args.lhs, &rhs = args.rhs;
  u64 split = block;
  MatmulTile<T> part(args, divmod(split, args.blocks_per_split), ROWS);
  u64 first_column = part.column_tile * WIDTH + skipped, k = split * args.k_per_split;
  if (WIDTH > COLUMNS && first_column >= args.n)
    return;
  u32 columns = least<u64>(COLUMNS, args.n - first_column);
  u32 depth = least<u32>(args.k_per_split, args.k - k);
  const T *left = part.lhs + k * lhs.column_stride;
  const T *right = part.rhs + k * rhs.row_stride + first_column * rhs.column_stride;

  using Product = BlockGemm<T, ROWS, COLUMNS>;
  SHARED typename Product::Shared shared;
  Product product;
  product.run(shared,
              stager<T, ROWS, ALIGNED, TRANSPOSE_LHS>(left, part.rows, lhs.row_stride,
                                                      lhs.column_stride, depth),
              stager<T, COLUMNS, ALIGNED, TRANSPOSE_RHS>(right, columns, rhs.column_stride,
                                                         rhs.row_stride, depth),
              (depth + SLICE<T> - 1) / SLICE<T>);

  u32 column = Product::quad_column(), count = columns - least(column, columns);
  u64 start = split * args.split_stride + part.dst_offset + first_column + column;
  product.for_each_quads(shared.sums, part.rows, [&](u32 first_row, const auto &sums) {
    auto store_as = [&](auto type) {
      UNROLL
      for (u32 i = 0; i < Product::ROWS_AT_ONCE; i++)
        if (u32 row = first_row + i * Product::ROW_STEP; row < part.rows)
          store_quad(typed<decltype(type)>(args.dst.data) + start + row * args.dst.row_stride,
                     count, [&](u32 j) { return sums[i * QUAD + j]; });
    };
    if (is_half<T> && args.unrounded)
      store_as(Wide<T>());
    else
      store_as(T());
  });
}

template <Gemm FORM, class T> DEVICE void gemm_64x64(const MatmulArgs &args, u64 block) {
  gemm<FORM, T, 64, 64>(args, block);
}

template <Gemm FORM, class T> DEVICE void gemm_128x128(const MatmulArgs &args, u64 block) {
  gemm<FORM, T, 128, 128>(args, block);
}

template <WideGemm FORM, class T> DEVICE void gemm_128x256(const MatmulArgs &args, u64 block) {
  if constexpr (has_matrix_cores<T> || !same<T, bf16>) {
    gemm<Gemm(FORM), T, 128, 256>(args, block);
  } else {
    // Its operands are widened in registers, which leaves room for only half of the sums.
    ROLLED
    for (u32 skipped = 0; skipped < 256; skipped += 128) {
      gemm<Gemm(FORM), T, 128, 128, 256>(read_here(args), block, skipped);
      barrier();
    }
  }
}
