// TileChain<T> in the layouts of tensor cores.

DEVICE u32 as_scalar(u32 value) { return value; }

DEVICE bool any_lane(bool holds) { return __any_sync(~0u, holds); }

DEVICE u32 computed_here(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class Args> DEVICE const Args &read_here(const Args &args) { return args; }

constexpr bool BARRIER_WAITS_FOR_LOADS = false, LOADS_RETURN_IN_ORDER = false;
constexpr bool CAN_HOLD_OPERANDS = true;

DEVICE void keep_order() {}

template <class T> struct TileChain {
  static constexpr u32 OWNED = 2;
  using Held = typename Tile<T>::Left;

  static DEVICE constexpr u32 owner(u32 item) { return item / 2 % 2; }
  static DEVICE u32 held_line(u32 owned) { return Tile<T>::row(2 * owned); }
  static DEVICE u32 first_loaded_line() { return Tile<T>::column(0); }
  static DEVICE constexpr u32 lines_after(u32 item) { return item % 2 + item / 4 * 8; }

  // `read(vector, owned, depth)` fills a vector from that line.
  template <class F> static DEVICE Held hold(F read) {
    Array<Vector<T, 2>, 4> pairs;
    UNROLL
    for (u32 i = 0; i < 4; i++)
      read(pairs[i], i % 2, Tile<T>::column(2 * i));
    return bit_cast<Held>(pairs);
  }

  static DEVICE Vector<T, 2> rounded(f32 low, f32 high) { return {to_half_pair<T>(low, high)}; }

  // From the lane's own sums, `rounded`.
  static DEVICE Held hold_sums(const Vector<T, TILE_ITEMS> &own) { return bit_cast<Held>(own); }

  static DEVICE Held load(const T *lines, u32 pitch) { return Tile<T>::load_right(lines, pitch); }

  static DEVICE void multiply_add(TileSums<T> &sums, const Held &held, const Held &loaded) {
    Tile<T>::multiply_add(sums, held, loaded);
  }

  // Over the lanes that own the same lines.
  template <class F> static DEVICE f32 among_owners(f32 value, F combine) {
    return reduce_in_wave(value, 4, combine);
  }
};
