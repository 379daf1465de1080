// Attention with an online softmax. CUDA counterpart: the kernels of candle-flash-attn.

#include "attention/block.h"

template <Attend HEAD, class T> DEVICE void attend(const AttentionArgs &args, u64 block) {
  attend_block<Plan<T, ATTENTION_NARROWEST / 2 << u32(HEAD), false>>(args, block);
}
