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
