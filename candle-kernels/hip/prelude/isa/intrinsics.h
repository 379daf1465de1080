// Declarations, waves, lane exchange and conversions, in AMD's instructions.

#define DEVICE __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))
// A file may ask for this many waves. With only one, CDNA's sums go in a second set of registers,
// and are copied to and fro.
#if defined(WAVES_PER_SIMD) && (defined(__gfx90a__) || defined(__gfx942__) ||                      \
                                defined(__gfx950__) || defined(__gfx9_4_generic__))
#define OCCUPANCY __attribute__((amdgpu_waves_per_eu(WAVES_PER_SIMD)))
#else
#define OCCUPANCY
#endif
// Before LLVM 22, a barrier on gfx11 and gfx12 waits for every load. That works around a fault in
// the order of global stores, which our barriers do not order anyway.
#if defined(__GFX11__) || defined(__GFX12__)
#define BARRIERS __attribute__((target("back-off-barrier")))
#else
#define BARRIERS
#endif
#define KERNEL(threads)                                                                            \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads)))                      \
  OCCUPANCY BARRIERS void
#define ARGUMENT const
#define LIBRARY_FUNCTION(name, parameters, ...)                                                    \
  extern "C" __attribute__((device)) f32 __ocml_##name##_f32 parameters(f32);                      \
  extern "C" __attribute__((device)) f64 __ocml_##name##_f64 parameters(f64);                      \
  DEVICE f32 name parameters(f32) { return __ocml_##name##_f32(__VA_ARGS__); }                     \
  DEVICE f64 name parameters(f64) { return __ocml_##name##_f64(__VA_ARGS__); }

// Every gfx9 part has 64 lanes, not only CDNA. The blocks on a compute unit, or on RDNA a pair
// of them, share its LDS.
#if defined(__gfx950__)
constexpr u32 WAVE = 64;
constexpr u32 UNIT_SHARED_BYTES = 160 << 10;
#elif defined(__GFX8__) || defined(__GFX9__)
constexpr u32 WAVE = 64;
constexpr u32 UNIT_SHARED_BYTES = 64 << 10;
#else
constexpr u32 WAVE = 32;
constexpr u32 UNIT_SHARED_BYTES = 128 << 10;
#endif

template <class To, class From> DEVICE To bit_cast(const From &from) {
  return __builtin_bit_cast(To, from);
}

DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }

// It orders shared memory alone. To order global memory too, it would wait for every load in flight
// and empty the cache. Older compilers have only that fence.
#if __clang_major__ >= 20
#define SHARED_FENCE(order) __builtin_amdgcn_fence(order, "workgroup", "local")
#else
#define SHARED_FENCE(order) __builtin_amdgcn_fence(order, "workgroup")
#endif
DEVICE void barrier() {
  SHARED_FENCE(__ATOMIC_RELEASE);
  __builtin_amdgcn_s_barrier();
  SHARED_FENCE(__ATOMIC_ACQUIRE);
}

// The word in a register of its own, with its origin hidden from the optimizer.
DEVICE u32 opaque(u32 word) {
  asm("" : "+v"(word));
  return word;
}

DEVICE u32 multiply_high(u32 a, u32 b) { return u64(a) * b >> 32; }
DEVICE u64 multiply_high(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

// DPP and permlane stay in the ALU; swizzle and bpermute make a trip through the LDS unit.
template <u32 MASK> DEVICE u32 word_of_lane_xor(u32 word) {
#if defined(__GFX8__) || defined(__GFX9__)
  constexpr u32 QUAD_PERMUTATION = MASK == 1 ? 0xb1 : 0x4e;
  constexpr u32 SWIZZLE_XOR = (MASK & 31) << 10 | 0x1f;
  if constexpr (MASK <= 2)
    return __builtin_amdgcn_update_dpp(0u, word, QUAD_PERMUTATION, 0xf, 0xf, true);
  else if constexpr (MASK <= 16)
    return __builtin_amdgcn_ds_swizzle(word, SWIZZLE_XOR);
  else
    return __builtin_amdgcn_ds_bpermute((thread_index() % WAVE ^ MASK) * 4, word);
#else
  constexpr u32 ROW_XMASK = 0x160 | (MASK & 15);
  if constexpr (MASK < 16)
    return __builtin_amdgcn_update_dpp(0u, word, ROW_XMASK, 0xf, 0xf, true);
  else
    return __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xfedcba98, false, false);
#endif
}

// Among the threads of the GPU. It orders nothing else.
template <class T> DEVICE void add_atomically(T *to, T value) {
  __hip_atomic_fetch_add(to, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

DEVICE f32 rough_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
DEVICE f32 rough_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }

DEVICE f32 from_f16_bits(u16 bits) { return bit_cast<_Float16>(bits); }
DEVICE u32 to_f16_pair(f32 low, f32 high) {
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  // LLVM folds a product and its rounding into a * b + 0, which turns -0 into +0.
  asm("" : "+v"(low));
  asm("" : "+v"(high));
  return bit_cast<u32>(Pair{_Float16(low), _Float16(high)});
}
// By hand where there is no instruction, because older compilers truncate where they should round.
DEVICE u32 to_bf16_pair(f32 low, f32 high) {
#if defined(__gfx950__)
  using Pair = __bf16 __attribute__((ext_vector_type(2)));
  return bit_cast<u32>(Pair{__bf16(low), __bf16(high)});
#else
  auto round = [](f32 x) {
    u32 bits = bit_cast<u32>(x);
    return x != x ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1);
  };
  return __builtin_amdgcn_perm(round(high), round(low), 0x07060302);
#endif
}
