// Tiled GEMM, for GPUs that rocBLAS does not serve.
// The CUDA backend has no counterpart: it calls cuBLAS.

#include "matmul/batch.h"
#include "matmul/block_gemm.h"

template <class T, bool ALIGNED, bool TRANSPOSED>
DEVICE auto stager(const T *first, u32 count, u64 line_stride, u64 depth_stride, u32 depth) {
  auto start = [&](u32 line) { return first + least(line, count - 1) * line_stride; };
  if constexpr (TRANSPOSED)
    return TransposingStager<T, GEMM_TILE>(first, count, depth_stride, depth);
  else
    return LineStager<T, GEMM_TILE, ALIGNED>(start, depth_stride, depth);
}

template <Gemm FORM, class T> DEVICE void gemm(const MatmulArgs &args, u64 block) {
  constexpr bool ALIGNED = FORM != Gemm::Strided;
  constexpr bool TRANSPOSE_LHS = FORM == Gemm::TT || FORM == Gemm::TN;
  constexpr bool TRANSPOSE_RHS = FORM == Gemm::NN || FORM == Gemm::TN;
  const Matrix &lhs = args.lhs, &rhs = args.rhs;
  MatmulTile<T> part(args, block, GEMM_TILE);
  u64 first_column = part.column_tile * GEMM_TILE;
  u32 columns = least<u64>(GEMM_TILE, args.n - first_column);
  const T *right = part.rhs + first_column * rhs.column_stride;

  BlockGemm<T, GEMM_TILE, GEMM_TILE> product;
  product.run(
      stager<T, ALIGNED, TRANSPOSE_LHS>(part.lhs, part.rows, lhs.row_stride, lhs.column_stride,
                                        args.k),
      stager<T, ALIGNED, TRANSPOSE_RHS>(right, columns, rhs.column_stride, rhs.row_stride, args.k),
      args.k);

  auto store_as = [&](auto type) {
    using Out = decltype(type);
    product.for_each(part.rows, columns, [&](u32 row) {
      Out *line =
          typed<Out>(args.dst.data) + part.dst_offset + row * args.dst.row_stride + first_column;
      return [=](u32 column, Wide<T> sum) { line[column] = narrow<Out>(sum); };
    });
  };
  if (is_half<T> && args.unrounded)
    store_as(Wide<T>());
  else
    store_as(T());
}
