// TileChain<T> in the layouts of AMD's matrix cores.

// For what all lanes agree on, so that a branch on it is a real one: matrix instructions ignore the
// lane mask.
DEVICE u32 as_scalar(u32 value) { return __builtin_amdgcn_readfirstlane(value); }

DEVICE bool any_lane(bool holds) {
#if defined(__GFX8__) || defined(__GFX9__)
  return __builtin_amdgcn_ballot_w64(holds);
#else
  return __builtin_amdgcn_ballot_w32(holds);
#endif
}

// Keeps the compiler from lifting what depends on `value` out of a loop, into scarce registers.
DEVICE u32 computed_here(u32 value) {
  asm volatile("" : "+v"(value));
  return value;
}

// The same for a kernel's arguments, which are then read again where they are used.
template <class Args> DEVICE const Args &read_here(const Args &args) {
  u32 offset = 0;
  asm volatile("" : "+s"(offset));
  return (&args)[offset];
}

// Whatever the fences say, LLVM drains every counter at a barrier on the targets before CDNA2.
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) ||                           \
    !(defined(__GFX8__) || defined(__GFX9__))
constexpr bool BARRIER_WAITS_FOR_LOADS = false;
#else
constexpr bool BARRIER_WAITS_FOR_LOADS = true;
#endif

constexpr bool LOADS_RETURN_IN_ORDER = true;
// Whether a wave has the registers to keep a step's operands across a barrier. On RDNA it has not.
constexpr bool CAN_HOLD_OPERANDS = WAVE == 64;

// No instruction is moved past this. Else reads start so early that their results are spilled.
DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

template <class T> struct TileChain {
  static constexpr u32 OWNED = 1;
  using Held = typename Tile<T>::Right;
  // On RDNA3 one half of the wave sums the even rows and one the odd, and both hold them all.
  static constexpr bool INTERLEAVED = sizeof(Held) == TILE * sizeof(T);

  static DEVICE constexpr u32 owner(u32) { return 0; }
  static DEVICE u32 held_line(u32) { return Tile<T>::column(0); }
  static DEVICE u32 first_loaded_line() { return Tile<T>::row(0); }
  static DEVICE constexpr u32 lines_after(u32 item) { return INTERLEAVED ? 2 * item : item; }

  template <class F> static DEVICE Held hold(F read) {
    constexpr u32 N = sizeof(Held) / sizeof(T), PART = least(N, VECTOR_SIZE<T>);
    Array<Vector<T, PART>, N / PART> parts;
    UNROLL
    for (u32 i = 0; i < N / PART; i++)
      read(parts[i], 0, Tile<T>::run() * N % TILE + i * PART);
    return bit_cast<Held>(parts);
  }

  // For bf16, ties go up and a NaN may be lost: the full rounding takes four times the work.
  static DEVICE Vector<T, 2> rounded(f32 low, f32 high) {
    if constexpr (same<T, f16>)
      return {to_f16_pair(low, high)};
    auto up = [](f32 x) { return bit_cast<u32>(x) + 0x8000; };
    return {__builtin_amdgcn_perm(up(high), up(low), 0x07060302)};
  }

  static DEVICE Held hold_sums(const Vector<T, TILE_ITEMS> &own) {
    if constexpr (INTERLEAVED) {
      u32 low_halves = Tile<T>::run() ? 0x01000504 : 0x05040100;
      Array<u32, 8> words;
      UNROLL
      for (u32 i = 0; i < 4; i++) {
        u32 other = lane_xor<TILE>(own.words[i]);
        words[2 * i] = __builtin_amdgcn_perm(other, own.words[i], low_halves);
        words[2 * i + 1] = __builtin_amdgcn_perm(other, own.words[i], low_halves + 0x02020202);
      }
      return bit_cast<Held>(words);
    } else {
      return bit_cast<Held>(own);
    }
  }

  static DEVICE Held load(const T *lines, u32 pitch) { return Tile<T>::load_left(lines, pitch); }

  static DEVICE void multiply_add(TileSums<T> &sums, const Held &held, const Held &loaded) {
    Tile<T>::multiply_add(sums, loaded, held);
  }

  template <class F> static DEVICE f32 among_owners(f32 value, F combine) {
    return reduce_in_wave<TILE>(value, WAVE, combine);
  }
};
