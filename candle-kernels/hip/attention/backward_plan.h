// How a block of the backward pass divides its work. It has two warp tiles to a wave, so each is
// half as large as in the forward pass, where waves have 32 lanes.

#include "attention/plan.h"

template <class Element, u32 HEAD_SIZE, bool HOLDS_KEYS> struct BackwardPlan {
  static constexpr bool IS_TALL = false;
  using T = Element;
  static constexpr u32 HEAD = HEAD_SIZE;
  static constexpr u32 WIDTH = least(HEAD, BACKWARD_HEAD_DIM_PER_LANE *WAVE), PARTS = HEAD / WIDTH;
  static constexpr u32 WAVE_ROWS = TILE / PARTS, ROWS = BLOCK / WAVE * WAVE_ROWS;
  // The lines that are in shared memory at a time, each in four forms.
  static constexpr u32 KEYS = greatest<u32>(TILE, (WAVE == 32 ? 8192 : 4096) / (HEAD * sizeof(T)));
  // The lines of a step. Held keys have two sets of outputs, which leave fewer registers.
  static constexpr u32 STEP = !has_matrix_cores<T> ? 8
                              : PARTS > 1          ? TILE
                              : HOLDS_KEYS         ? MAX_CHAINED_LINES / 2
                                                   : 2 * TILE;
  static constexpr u32 SHARES = KEYS / least(KEYS, STEP);
};
