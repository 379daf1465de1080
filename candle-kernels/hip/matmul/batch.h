// Which part of a batched matmul a block works on.

#include "prelude/index.h"

template <class T> struct MatmulTile {
  const T *lhs, *rhs;
  u64 dst_offset, column_tile;
  u32 rows;

  // A part has up to `max_rows` rows. `lhs` and `dst_offset` are of its first one.
  DEVICE MatmulTile(const MatmulArgs &args, u64 block, u32 max_rows) {
    u64 row = divmod(block, args.row_tiles) * max_rows;
    column_tile = divmod(block, args.column_tiles);
    u64 inner = divmod(block, args.inner_batch);
    auto start = [&](const Matrix &matrix) {
      return block * matrix.batch_strides[0] + inner * matrix.batch_strides[1];
    };
    dst_offset = start(args.dst) + row * args.dst.row_stride;
    lhs = typed<T>(args.lhs.data) + start(args.lhs) + row * args.lhs.row_stride;
    rhs = typed<T>(args.rhs.data) + start(args.rhs);
    rows = max_rows == 1 ? 1 : least<u64>(max_rows, args.m - row);
  }

  // Rows past the last read it again, and their sums are dropped.
  DEVICE const T *lhs_row(const MatmulArgs &args, u32 row) const {
    return lhs + least(row, rows - 1) * args.lhs.row_stride;
  }

  DEVICE void store(const MatmulArgs &args, u32 row, u64 column, Wide<T> sum) const {
    if (row >= rows || column >= args.n)
      return;
    u64 at = dst_offset + row * args.dst.row_stride + column * args.dst.column_stride;
    if (is_half<T> && args.unrounded)
      typed<Wide<T>>(args.dst.data)[at] = sum;
    else
      typed<T>(args.dst.data)[at] = narrow<T>(sum);
  }
};
