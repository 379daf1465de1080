// GEMV in which each slot has an expert of its own, with an epilogue. A block takes some columns of
// one output row, which is the sum of `summed` slots' products, each times its factor.
// CUDA counterpart: moe/moe_gguf.cu.

#include "index/ids.h"
#include "matmul/gemv_staging.h"

template <class W> DEVICE void run_gemv_experts(const LinearArgs &args, u32 block) {
  SHARED Values<2> products[MAX_PAIRS_PER_BLOCK];
  SHARED u32 first_lines[MAX_SUMMED_SLOTS];
  const Slots &slots = args.slots;
  u32 row = divmod(block, args.row_tiles), summed = slots.summed.value;
  u32 first_slot = row * summed, input = first_slot;
  divmod(input, slots.per_input);
  BlockColumns columns(args, block);
  const GemmGroup &group = columns.group;

  // Each pair of lines comes once for each slot.
  auto line_of = [&](u32 pair, u32 side) {
    u32 slot = divmod(pair, slots.summed);
    return first_lines[slot] + columns.line(pair, side);
  };
  auto dots = line_dots<W, 1, 1>(args, group, columns.pairs() * summed, line_of);
  u32 depth = summed * args.k;
  RowStager<W>{args, depth, input * (args.k / RUN)}(W(), [&] {
    if (u32 slot = thread_index(); slot < summed) {
      u32 expert = typed<u32>(slots.experts)[first_slot + slot];
      first_lines[slot] = accept(expert, slots.check) ? expert * group.n : 0;
    }
    barrier();
    dots.start();
  });
  barrier();
  u32 column = least(thread_index(), columns.count - 1);
  EpilogueValues<1> epilogue_args = load_epilogue_args<1>(group, {row}, columns.first + column);
  dots.finish(products, [&](u32 pair, u32, u32 at, u32 r) {
    return W::staged(depth, divmod(pair, slots.summed) * dots.units + at, r);
  });
  if (thread_index() >= columns.count)
    return;
  // Adding -0 changes nothing, where +0 would change the sign of a zero.
  Values<2> sums = {-0.0f, -0.0f};
  UNROLL_BY(4)
  for (u32 slot = 0; slot < summed; slot++) {
    Values<2> both = columns.products_of(column, products[columns.pair_of(column) * summed + slot]);
    f32 factor = slots.factors ? typed<f32>(slots.factors)[first_slot + slot] : 1;
    update(sums, [&](u32 i) { return sums[i] + both[i] * factor; });
  }
  Values<1> result = run_epilogue(group, args.dtype, sums, epilogue_args);
  store_results(args, group, {row}, columns.first + column, result, NoTail());
}

template <Quantized FORMAT, class> DEVICE void qgemv_experts(const LinearArgs &args, u32 block) {
  run_gemv_experts<QuantizedUnit<Unit<FORMAT>>>(args, block);
}

template <Floats, class T> DEVICE void gemv_experts(const LinearArgs &args, u32 block) {
  run_gemv_experts<FloatUnit<T>>(args, block);
}
