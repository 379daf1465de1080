// GEMV of up to M rows with up to three matrices of stored weights, as in decoding a small batch.
// The rows would not fit shared memory, so they are read through the caches.
// CUDA counterpart: mmvq_gguf.cu.

#include "matmul/gemv_lines.h"

template <class W, u32 M, class Tail>
DEVICE void run_gemv_rows(const LinearArgs &args, u32 block, Tail tail) {
  SHARED Values<2> products[MAX_PAIRS_PER_BLOCK * M];
  BlockColumns columns(args, block);
  const GemmGroup &group = columns.group;
  auto dots = line_dots<W, M, GEMV_ROWS_PAIRS>(
      args, group, columns.pairs(), [&](u32 pair, u32 side) { return columns.line(pair, side); });
  dots.start();
  // Past the last row that one is read again, and the sums are dropped.
  dots.finish(products, [&](u32, u32 m, u32 at, u32 r) {
    return W::stored(args, least(m, args.m - 1), at, r);
  });
  ROLLED
  for (u32 item = thread_index(); item < columns.count * M; item += BLOCK) {
    u32 row = item % M, column = item / M;
    if (row >= args.m)
      continue;
    Values<2> both = columns.products_of(column, products[columns.pair_of(column) * M + row]);
    auto epilogue_args = load_epilogue_args<1>(group, {row}, columns.first + column);
    Values<1> result = run_epilogue(group, args.dtype, both, epilogue_args);
    store_results(args, group, {row}, columns.first + column, result, tail);
  }
}
