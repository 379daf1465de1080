// Flash attention for many queries. CUDA counterpart: the kernels of candle-flash-attn.

#include "attention/block.h"

template <AttnPrefill HEAD, class T>
DEVICE void attn_prefill(const AttentionArgs &args, u64 block) {
  if constexpr (HEAD == AttnPrefill::Head64Tall)
    attn_block<Plan<T, BASE_HEAD_DIM, Variant::Tall>>(args, block);
  else
    attn_block<Plan<T, BASE_HEAD_DIM / 2 << u32(HEAD), Variant::Usual>>(args, block);
}

// Goes ahead of `attn_prefill`. A block takes a part of a key head's operands, or a row of the
// mask.
template <AttnScanMask, class T> DEVICE void attn_scan_mask(const MaskScanArgs &scan, u64 block) {
  if (block < scan.flags)
    find_extremes<T>(scan.attention, block);
  else
    find_mask_span<T>(scan, block - scan.flags);
}
