// Kernels whose costs can be worked out on paper. The empty statements of assembly keep the
// compiler from merging or moving what is to be counted.
#include "common.h"

#define KEEP(value) asm volatile("" : "+v"(value) : : "memory")

template <class T> DEVICE void read_lds(u64 stride) {
  SHARED T words[16384 / sizeof(T)];
  T value = words[thread() * stride];
  KEEP(value);
  words[thread()] = value;
  asm volatile("" : : "v"(words) : "memory");
}

KERNEL lds_words(u64 stride) { read_lds<u32>(stride); }
KERNEL lds_quads(u64 stride) { read_lds<Vector<u32, 4>>(stride); }

KERNEL gather(const u32 *in, u32 *out, u64 stride) { out[thread()] = in[thread() * stride]; }

// Reads `words` words `passes` times, and may invalidate L0 after each pass.
KERNEL sweep(const u32 *in, u64 lanes, u64 words, u64 passes, u64 invalidates) {
  for (u32 pass = 0; pass < u32(passes); pass++) {
    for (u32 first = 0; first < u32(words); first += lanes) {
      u32 value = in[first + thread()];
      KEEP(value);
    }
    if (invalidates)
      __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  }
}

KERNEL chase(const u32 *next, u64 steps) {
  u32 at = thread();
  for (u32 step = 0; step < u32(steps); step++) {
    at = next[at];
    KEEP(at);
  }
}

// The first wave follows three links, and after a barrier the second follows two.
KERNEL relay(const u32 *next, u64 lanes) {
  u32 at = thread(), wave = __builtin_amdgcn_readfirstlane(at >= u32(lanes));
  for (u32 turn = 0; turn < 2; turn++) {
    for (u32 step = 0; wave == turn && step < 3 - turn; step++) {
      at = next[at];
      KEEP(at);
    }
    __builtin_amdgcn_s_barrier();
  }
}

KERNEL two_of_four(const u32 *in) {
  const u32 *own = in + thread();
  u32 a = own[0], b = own[64];
  asm volatile("" : : : "memory");
  u32 c = own[128], d = own[192];
  asm volatile("" : "+v"(a), "+v"(b) : : "memory");
  asm volatile("" : "+v"(c), "+v"(d) : : "memory");
}

// The first argument says which one to read next.
struct Arguments {
  u64 words[32];
};
KERNEL far_argument(Arguments) {
  auto words =
      (const __attribute__((address_space(4))) u64 *)__builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : : "s"(words[words[0]]));
}

KERNEL arithmetic(u64 trips) {
  f32 x = thread();
#if defined(__GFX11__) || defined(__GFX12__)
  Vector<f32, 8> sums = 0;
#endif
#pragma nounroll
  for (u32 trip = 0; trip < u32(trips); trip++) {
    asm volatile("v_add_f32 %0, %0, %0\n v_mul_f32 %0, %0, %0\n v_exp_f32 %0, %0" : "+v"(x));
#if defined(__GFX12__)
    asm volatile("v_wmma_f32_16x16x16_f16 %0, v[0:3], v[0:3], %0" : "+v"(sums));
#elif defined(__GFX11__)
    asm volatile("v_wmma_f32_16x16x16_f16 %0, %0, %0, %0" : "+v"(sums));
#elif defined(__gfx90a__) || defined(__gfx942__)
    asm volatile("v_mfma_f32_16x16x16f16 a[0:3], v[0:1], v[0:1], 0" : : : "a0", "a1", "a2", "a3");
#endif
  }
}

KERNEL holds_40_kib() {
  SHARED u32 words[10240];
  words[thread()] = 0;
  asm volatile("" : : "v"(words) : "memory");
}
