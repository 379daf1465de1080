// Lane exchanges, dot products, atomics and ids, through the compiler's builtins.
#include "common.h"

constexpr u32 NO_SOURCE = 999;

DEVICE inline u32 lane() {
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
}

#define EXCHANGE(name, ...)                                                                        \
  KERNEL name(u32 *out) {                                                                          \
    u32 x = thread();                                                                              \
    out[x] = __VA_ARGS__;                                                                          \
  }
#define DPP(control) __builtin_amdgcn_update_dpp(NO_SOURCE, x, control, 15, 15, false)

EXCHANGE(own_lane, lane())
EXCHANGE(quad_perm, DPP(0x1b))
EXCHANGE(row_shl, DPP(0x103))
EXCHANGE(row_shr, DPP(0x112))
EXCHANGE(row_ror, DPP(0x125))
EXCHANGE(row_mirror, DPP(0x140))
EXCHANGE(row_half_mirror, DPP(0x141))
EXCHANGE(zero_fill, x + __builtin_amdgcn_update_dpp(0, x, 0x111, 15, 15, true))
EXCHANGE(masked, __builtin_amdgcn_update_dpp(NO_SOURCE, x, 0x140, 0xa, 0x3, false))
EXCHANGE(inactive_source, x % 4 == 0 ? 0 : DPP(0x111))
EXCHANGE(pull, __builtin_amdgcn_ds_bpermute(4 * (x * 5 + 3), x))
EXCHANGE(push, __builtin_amdgcn_ds_permute(4 * (x + 3), x))
EXCHANGE(swizzle_xor, __builtin_amdgcn_ds_swizzle(x, 0x1f | 0x14 << 10))
EXCHANGE(swizzle_quad, __builtin_amdgcn_ds_swizzle(x, 0x801b))
EXCHANGE(read_lane, __builtin_amdgcn_readlane(x, __builtin_amdgcn_wavefrontsize() - 2))
EXCHANGE(first_active, x < 5 ? 0 : __builtin_amdgcn_readfirstlane(x))
EXCHANGE(ballot, __builtin_popcountl(__builtin_amdgcn_ballot_w64(x % 3 == 0)))
#ifdef __GFX9__
EXCHANGE(row_bcast15, __builtin_amdgcn_update_dpp(NO_SOURCE, x, 0x142, 0xa, 15, false))
EXCHANGE(row_bcast31, __builtin_amdgcn_update_dpp(NO_SOURCE, x, 0x143, 0xc, 15, false))
EXCHANGE(wave_shr, DPP(0x138))
#else
EXCHANGE(row_share, DPP(0x155))
EXCHANGE(row_xmask, DPP(0x166))
EXCHANGE(eights, __builtin_amdgcn_mov_dpp8(x, 001234567))
EXCHANGE(same_row, __builtin_amdgcn_permlane16(x, x, 0x89abcdef, 0x01234567, false, false))
EXCHANGE(other_row, __builtin_amdgcn_permlanex16(x, x, 0x76543210, 0xfedcba98, false, false))
#endif

KERNEL dots(const u32 *in, i32 *out) {
  u32 a = in[2 * thread()], b = in[2 * thread() + 1];
  Vector<f16, 2> p = {f16(i8(a)), f16(i8(a >> 8))}, q = {f16(i8(b)), f16(i8(b >> 8))};
#if defined(__GFX11__) || defined(__GFX12__)
  out[3 * thread()] = __builtin_amdgcn_sudot4(true, a, true, b, 7, false);
#else
  out[3 * thread()] = __builtin_amdgcn_sdot4(a, b, 7, false);
#endif
  out[3 * thread() + 1] = __builtin_amdgcn_udot4(a, b, 7, false);
  out[3 * thread() + 2] = __builtin_rintf(__builtin_amdgcn_fdot2(p, q, 7.0f, false));
}

// The compiler reduces across each wave first, with DPP scans of its own writing.
KERNEL atomics(i32 *words, u64 *sum, f32 *float_sum, f64 *double_sum) {
  SHARED i32 shared[2];
  i32 value = i32(workgroup() * 100 + thread()) - 300;
  if (thread() < 2)
    shared[thread()] = 0;
  barrier();
  __atomic_fetch_add(&shared[0], value, __ATOMIC_RELAXED);
  i32 seen = 0;
  while (!__atomic_compare_exchange_n(&shared[1], &seen, seen + 2, false, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED)) {
  }
  barrier();
  if (thread() < 2)
    __atomic_fetch_add(&words[thread()], shared[thread()], __ATOMIC_RELAXED);
  __atomic_fetch_min(&words[2], value, __ATOMIC_RELAXED);
  __atomic_fetch_max((u32 *)&words[3], u32(value), __ATOMIC_RELAXED);
  __atomic_fetch_add(sum, u64(value + 300) << 30, __ATOMIC_RELAXED);
  __atomic_fetch_add(float_sum, f32(value), __ATOMIC_RELAXED);
  __atomic_fetch_add(double_sum, f64(value), __ATOMIC_RELAXED);
}

// For a grid of 2 x 3 x 2 workgroups, each of 5 x 7 x 3.
KERNEL ids(u32 *counts) {
  u32 group =
      workgroup() + 2 * (__builtin_amdgcn_workgroup_id_y() + 3 * __builtin_amdgcn_workgroup_id_z());
  u32 item =
      thread() + 5 * (__builtin_amdgcn_workitem_id_y() + 7 * __builtin_amdgcn_workitem_id_z());
  counts[group * 105 + item] += 1;
}
