// Matrix tiles whose sums become an operand of the next product without leaving registers.
//
// TileChain<T> multiplies 16 held lines, in registers, by 16 loaded ones, 16 deep. Which of them
// is the left operand depends on the target: it is the one whose layout the sums already have.
// A lane's sums belong to OWNED of the held lines. It exists where `has_tile_chain<T>`.

#include "prelude/group.h"
#include "prelude/tile.h"

template <class T> constexpr bool has_tile_chain = is_half<T> &&Tile<T>::DEPTH == TILE;

#include "prelude/isa/tile_chain.h"

DEVICE u32 wave_index() { return as_scalar(thread_index() / WAVE); }

// Waits here for the loads of `value`. AMD's loads are counted in order, so a wait at its first
// use, in a loop, would be one for the loop's own prefetch too.
template <class V> DEVICE void arrive(V &value) {
  auto words = bit_cast<Array<u32, sizeof(V) / 4>>(value);
  UNROLL
  for (u32 i = 0; i < sizeof(V) / 4; i++)
    words[i] = computed_here(words[i]);
  value = bit_cast<V>(words);
}

// How many lines of sums a wave has the registers for, beside its operands.
#if defined(__GFX11__) || defined(__GFX12__)
constexpr u32 MAX_CHAINED_LINES = 32;
#else
constexpr u32 MAX_CHAINED_LINES = 64;
#endif
