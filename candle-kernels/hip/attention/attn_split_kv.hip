// Split-KV attention for the few rows of decoding, and the kernel that combines the splits.
// CUDA counterpart: the split-KV kernels of candle-flash-attn.

#include "attention/block.h"

template <AttnSplitKv HEAD, class T>
DEVICE void attn_split_kv(const AttentionArgs &args, u64 block) {
  attn_block<Plan<T, BASE_HEAD_DIM << u32(HEAD), true>>(args, block);
}

// A block takes one row. A part with a total of zero saw no key, and may not have been written.
template <AttnCombine, class T> DEVICE void attn_combine(const AttentionArgs &args, u64 row) {
  const PartialSoftmax *softmaxes = typed<PartialSoftmax>(args.softmaxes) + row * args.parts;
  f32 peak = lowest<f32>();
  for (u32 part = thread_index(); part < args.parts; part += BLOCK)
    if (softmaxes[part].total != 0)
      peak = fmax(peak, softmaxes[part].peak);
  peak = reduce_along<BLOCK>(peak, BLOCK, Larger());

  u32 lanes = 1 << args.merge_lanes_shift, dim = (thread_index() & (lanes - 1)) * 4;
  const f32 *partials = typed<f32>(args.partials) + row * args.parts * args.head_dim_v + dim;
  // Four outputs, and the total.
  Array<f32, 5> sums = {};
  for (u32 part = thread_index() >> args.merge_lanes_shift; part < args.parts;
       part += BLOCK >> args.merge_lanes_shift) {
    PartialSoftmax softmax = softmaxes[part];
    if (softmax.total == 0 || dim >= args.head_dim_v)
      continue;
    f32 weight = rough_exp2((softmax.peak - peak) * args.exponent_scale);
    auto vector = Vector<f32, 4>::load(partials + part * args.head_dim_v);
    UNROLL
    for (u32 i = 0; i < 5; i++)
      sums[i] = fma(weight, i < 4 ? vector[i] : softmax.total, sums[i]);
  }
  sums = reduce_across(sums, lanes, Each<Plus>());
  if (thread_index() < lanes && dim < args.head_dim_v) {
    auto vector = Vector<T, 4>::rounded(
        [&](u32 i) { return sums[4] == 0 ? args.unweighted : sums[i] / sums[4]; });
    vector.store(typed<T>(args.dst.data) + row * args.head_dim_v + dim);
  }
}
