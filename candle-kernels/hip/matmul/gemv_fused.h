// GEMV of one row with up to three matrices of stored weights, as in decoding. CUDA counterpart:
// mmvq_gguf.cu.

#include "matmul/gemv_staging.h"

// One array serves all the types of weights in a kernel.
DEVICE Values<2> *products_of_pairs() {
  SHARED Values<2> products[BLOCK];
  return products;
}

// `prologue` stages the row, as `RowStager` does.
template <class W, class Prologue, class Tail>
DEVICE void run_gemv_fused(const LinearArgs &args, u32 block, Prologue prologue, Tail tail) {
  Values<2> *products = products_of_pairs();
  BlockColumns columns(args, block);
  const GemmGroup &group = columns.group;
  auto dots = line_dots<W, 1, 1>(args, group, columns.pairs(),
                                 [&](u32 pair, u32 side) { return columns.line(pair, side); });
  prologue(W(), [&] { dots.start(); });
  barrier();
  u32 column = least(thread_index(), columns.count - 1);
  EpilogueValues<1> epilogue_args = load_epilogue_args<1>(group, {0}, columns.first + column);
  dots.finish(products, [&](u32, u32, u32 at, u32 r) { return W::staged(args.k, at, r); });
  if (thread_index() < columns.count) {
    Values<2> both = columns.products_of(column, products[columns.pair_of(column)]);
    Values<1> result = run_epilogue(group, args.dtype, both, epilogue_args);
    store_results(args, group, {0}, columns.first + column, result, tail);
  }
}

template <class W, class Tail>
DEVICE void run_gemv_fused(const LinearArgs &args, u32 block, Tail tail) {
  run_gemv_fused<W>(args, block, RowStager<W>{args, args.k, 0}, tail);
}
