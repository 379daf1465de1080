// Flash attention for many queries. CUDA counterpart: the kernels of candle-flash-attn.

#include "attention/block.h"

template <AttnPrefill HEAD, class T>
DEVICE void attn_prefill(const AttentionArgs &args, u64 block) {
  attn_block<Plan<T, BASE_HEAD_DIM / 2 << u32(HEAD), false>>(args, block);
}
