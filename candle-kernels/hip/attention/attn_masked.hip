// Flash attention with several masks and biases, or unusual ones. Their code would slow
// `attn_prefill` even where it never ran. It has no CUDA counterpart.

#include "attention/block.h"

template <AttnMasked HEAD, class T> DEVICE void attn_masked(const AttentionArgs &args, u64 block) {
  attn_block<Plan<T, BASE_HEAD_DIM << u32(HEAD), Variant::AnyMasks>>(args, block);
}
