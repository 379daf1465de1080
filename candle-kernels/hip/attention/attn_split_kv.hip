// Split-KV attention for the few rows of decoding, and the kernel that combines the splits.
// CUDA counterpart: the split-KV kernels of candle-flash-attn.

#include "attention/block.h"

template <AttnSplitKv HEAD, class T>
DEVICE void attn_split_kv(const AttentionArgs &args, u64 block) {
  attn_block<Plan<T, BASE_HEAD_DIM << u32(HEAD), Variant::FewRows>>(args, block);
}

// A thread's four outputs of a row, and their total.
struct Combined {
  const CombineArgs &args;
  u64 row;
  u32 dim = (thread_index() & ((1 << args.lanes_shift) - 1)) * 4;
  const PartialSoftmax *softmaxes = typed<PartialSoftmax>(args.softmaxes) + row * args.parts;
  Array<f32, 5> sums = {};

  DEVICE f32 peak(u32 first, u32 step) const {
    f32 highest = lowest<f32>();
    for (u32 part = first; part < args.parts; part += step)
      highest = fmax(highest, softmaxes[part].peak);
    return highest;
  }

  DEVICE void add(u32 first, u32 step, f32 peak) {
    const f32 *partials = typed<f32>(args.partials) + row * args.parts * args.head_dim_v +
                          least(dim, args.head_dim_v - 4);
    f32 base = peak == lowest<f32>() ? 0 : peak;
    for (u32 part = first; part < args.parts; part += step) {
      PartialSoftmax softmax = softmaxes[part];
      auto vector = Vector<f32, 4>::load(partials + part * args.head_dim_v);
      f32 weight = rough_exp2((softmax.peak - base) * args.exponent_scale);
      // The parts of a row that is in no sequence have zeros here, and no sums.
      bool is_written = softmax.total != 0 || softmax.peak != 0;
      UNROLL
      for (u32 i = 0; i < 5; i++) {
        f32 sum = fma(weight, i < 4 ? vector[i] : softmax.total, sums[i]);
        sums[i] = is_written ? sum : sums[i];
      }
    }
  }

  template <class T> DEVICE void store() const {
    auto vector = Vector<T, 4>::rounded(
        [&](u32 i) { return sums[4] == 0 ? args.unweighted : sums[i] / sums[4]; });
    if (dim < args.head_dim_v)
      vector.store(typed<T>(args.dst) + row * args.head_dim_v + dim);
  }
};

template <AttnCombine SHARED_OUT, class T>
DEVICE void attn_combine(const CombineArgs &args, u64 block) {
  if constexpr (SHARED_OUT == AttnCombine::Rows) {
    Combined combined{args, global_thread(block) >> args.lanes_shift};
    if (combined.row >= args.rows)
      return;
    combined.add(0, 1, combined.peak(0, 1));
    combined.store<T>();
  } else {
    Combined combined{args, block};
    u32 lanes = 1 << args.lanes_shift;
    f32 peak = reduce_along<BLOCK>(combined.peak(thread_index(), BLOCK), BLOCK, Larger());
    combined.add(thread_index() >> args.lanes_shift, BLOCK >> args.lanes_shift, peak);
    combined.sums = reduce_across(combined.sums, lanes, Each<Plus>());
    if (thread_index() < lanes)
      combined.store<T>();
  }
}
