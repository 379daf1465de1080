// Kernels with planted faults. Those that take `faulty` are sound when it is 0.
#include "common.h"

KERNEL read_byte(const u8 *in, u8 *out, u64 offset) { out[thread()] = in[offset + thread()]; }

KERNEL write_byte(u8 *out, u64 offset) { out[offset + thread()] = 1; }

KERNEL read_fresh(u32 *out) {
  SHARED volatile u32 shared[2];
  u32 vector, scalar;
  asm volatile("v_mov_b32 %0, v40" : "=v"(vector)::"v40");
  asm volatile("s_mov_b32 %0, s60" : "=s"(scalar)::"s60");
  shared[0] = 0;
  out[0] = shared[1];
  out[1] = vector;
  out[2] = scalar;
}

// Records the order in which waves arrive.
KERNEL arrive(u32 *counter, u32 *order) {
  if (thread() % 64 == 0)
    order[__atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)] = workgroup() * 4 + thread() / 64;
}

// Bytes, so that waves share words without sharing data.
KERNEL reverse(u32 *out, u64 faulty) {
  SHARED u8 shared[131];
  shared[thread() + 3] = thread();
  if (!faulty)
    barrier();
  out[thread()] = shared[130 - thread()];
}

KERNEL overwrite(u32 *out, u64 faulty) {
  SHARED u32 shared;
  if (thread() == 0 || (faulty && thread() == 64))
    shared = thread();
  barrier();
  out[thread()] = shared;
}

KERNEL leave_early(u32 *out, u64 faulty) {
  if (faulty && thread() >= 64)
    return;
  barrier();
  out[thread()] = 1;
}

KERNEL overrun_lds(u32 *out, u64 faulty) {
  SHARED u32 shared[128];
  shared[thread() + faulty] = thread();
  barrier();
  out[thread()] = shared[127 - thread()];
}

KERNEL overrun_scratch(u32 *out, u64 faulty) {
  volatile u32 local[64];
  local[thread() % 64 + 1000 * faulty] = 1;
  out[thread()] = local[thread() % 64];
}

KERNEL trap(u32 *out, u64 faulty) {
  if (faulty)
    __builtin_trap();
  out[thread()] = 1;
}

// The compiler adds no waits for loads in assembly.
#if defined(__GFX12__)
#define WAIT_FOR_ALL "s_wait_loadcnt_dscnt 0\ns_wait_kmcnt 0\n"
#define WAIT_FOR_ALL_BUT_ONE "s_wait_loadcnt 1\n"
#else
#define WAIT_FOR_ALL "s_waitcnt vmcnt(0) lgkmcnt(0)\n"
#define WAIT_FOR_ALL_BUT_ONE "s_waitcnt vmcnt(1)\n"
#endif
#define WAIT_UNLESS_FAULTY(name, before, after)                                                    \
  KERNEL name(u32 *out, u64 faulty) {                                                              \
    SHARED u32 shared[1];                                                                          \
    asm volatile(before "s_cmp_lg_u64 %1, 0\ns_cbranch_scc1 1f\n" WAIT_FOR_ALL                     \
                        "1:\n" after WAIT_FOR_ALL ::"s"(out),                                      \
                 "s"(faulty), "v"(0), "v"(shared)                                                  \
                 : "v40", "v41", "s60", "scc");                                                    \
  }

WAIT_UNLESS_FAULTY(use_early,
                   "global_load_dword v41, %2, %0\n"
                   "global_load_dword v40, %2, %0\n" WAIT_FOR_ALL_BUT_ONE,
                   "v_mov_b32 v41, v40\n")
WAIT_UNLESS_FAULTY(overwrite_early, "ds_read_b32 v40, %2\n", "v_mov_b32 v40, 0\n")
WAIT_UNLESS_FAULTY(use_scalar_early, "s_load_dword s60, %0, 0\n", "v_mov_b32 v40, s60\n")

#if defined(__gfx1100__)
// `v_mov_b16 v40.h, 0`. Not every assembler can spell it, nor every target's disassembler read it.
#define WRITE_HIGH_HALF ".long 0x7f503880\n"
#elif defined(__GFX11__) || defined(__GFX12__)
#define WRITE_HIGH_HALF "v_fma_mixhi_f16 v40, %2, %2, %2\n"
#endif
#ifdef WRITE_HIGH_HALF
WAIT_UNLESS_FAULTY(write_other_half, "global_load_d16_b16 v40, %2, %0\n", WRITE_HIGH_HALF)
#endif
