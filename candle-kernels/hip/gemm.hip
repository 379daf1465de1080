// Tiled matrix products, for GPUs that rocBLAS does not serve.
// The CUDA backend has no counterpart: it calls cuBLAS.

#include "block_product.h"
#include "matrix.h"

template <class T, bool ALIGNED, bool TURNED>
DEVICE auto stager(const T *first, u32 count, u64 line_stride, u64 depth_stride, u32 depth) {
  auto start = [&](u32 line) { return first + least(line, count - 1) * line_stride; };
  if constexpr (TURNED)
    return TurningStager<T, GEMM_SIDE>(first, count, depth_stride, depth);
  else
    return LineStager<T, GEMM_SIDE, ALIGNED>(start, depth_stride, depth);
}

template <Gemm FORM, class T> DEVICE void gemm(const ProductArgs &args, u64 block) {
  constexpr bool ALIGNED = FORM != Gemm::Strided;
  constexpr bool TURN_LEFT = FORM == Gemm::TurnLeft || FORM == Gemm::TurnBoth;
  constexpr bool TURN_RIGHT = FORM == Gemm::TurnRight || FORM == Gemm::TurnBoth;
  const Matrix &lhs = args.lhs, &rhs = args.rhs;
  ProductPart<T> part(args, block, GEMM_SIDE);
  u64 first_column = part.column_tile * GEMM_SIDE;
  u32 columns = least<u64>(GEMM_SIDE, args.columns - first_column);
  const T *right = part.rhs + first_column * rhs.column_stride;

  BlockProduct<T, GEMM_SIDE, GEMM_SIDE> product;
  product.run(
      stager<T, ALIGNED, TURN_LEFT>(part.lhs, part.rows, lhs.row_stride, lhs.column_stride,
                                    args.depth),
      stager<T, ALIGNED, TURN_RIGHT>(right, columns, rhs.column_stride, rhs.row_stride, args.depth),
      args.depth);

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
