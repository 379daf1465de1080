// How a block divides its work.

#include "prelude/tile_chain.h"
#include "prelude/vector_tile.h"

template <class T> DEVICE constexpr T greatest(T a, T b) { return a < b ? b : a; }

enum class Variant {
  Usual,
  // Twice the rows for each wave, which narrow heads leave the registers for.
  Tall,
  // So few rows that the waves take different keys instead.
  FewRows,
  // The others have one mask at most, of bytes or floats with a plain stride along the keys.
  AnyMasks,
};

template <class Element, u32 HEAD_SIZE, Variant VARIANT> struct Plan {
  static constexpr bool IS_TALL = VARIANT == Variant::Tall, FEW = VARIANT == Variant::FewRows;
  static constexpr bool ANY_MASKS = VARIANT == Variant::AnyMasks;
  using T = Element;
  static constexpr u32 HEAD = HEAD_SIZE;
  // A wave has the registers for 16 rows of WIDTH.
  static constexpr u32 WIDTH = least(HEAD, MAX_HEAD_DIM_PER_WAVE), PARTS = HEAD / WIDTH;
  static constexpr u32 WAVE_ROWS = (IS_TALL ? 2 : 1) * TILE / PARTS;
  static constexpr u32 SHARES = FEW ? SPLIT_KV_WAVES / PARTS : 1;
  static constexpr u32 ROWS = BLOCK / WAVE * WAVE_ROWS / SHARES;
  // In shared memory at a time. Many rows need a second block on the unit, to keep it busy.
  static constexpr u32 KEY_BYTES = FEW || HEAD > 256 || WAVE == 32 ? 16384 : 8192;
  static constexpr u32 LEAST_KEYS = has_matrix_cores<T> ? TILE * SHARES : 0;
  static constexpr u32 KEYS = greatest(LEAST_KEYS, least<u32>(64, KEY_BYTES / (HEAD * sizeof(T))));
};

using Quad = Array<f32, 4>;

// The same vector of neighbouring keys, or of their values.
template <class T, u32 RUN> using Run = Array<DepthVector<T>, RUN>;

template <class T, u32 N, u32 RUN>
DEVICE void store_run(const Array<Vector<T, N>, RUN> &run, T *to, u32 pitch) {
  UNROLL
  for (u32 i = 0; i < RUN; i++)
    run[i].store(to + i * pitch);
}
