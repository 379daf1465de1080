// A block's tile of a GEMM: how its waves share it, and how their sums leave it.

#include "matmul/wave_gemm.h"

// Two bands of waves make each wave's part more nearly square, so it reads less. In a wide tile one
// band serves as well with four waves, and where operands are large it saves their registers.
template <class T, u32 ROWS, u32 COLUMNS>
constexpr u32 WAVES_DOWN = COLUMNS <= 128 ? 1 + (2 * ROWS >= COLUMNS)
                                          : 1 + (2 * ROWS >= COLUMNS && WAVE == 32 &&
                                                 sizeof(typename VectorTile<T>::Right) == 16);

template <class T, u32 ROWS, u32 COLUMNS, u32 BANDS = WAVES_DOWN<T, ROWS, COLUMNS>>
struct BlockTile : WaveGemm<T, ROWS / TILE / BANDS, COLUMNS / TILE / (BLOCK / WAVE / BANDS)> {
  static constexpr u32 WAVES_ACROSS = BLOCK / WAVE / BANDS;
  static constexpr u32 DOWN = ROWS / TILE / BANDS, ACROSS = COLUMNS / TILE / WAVES_ACROSS;

  static DEVICE u32 band() { return thread_index() / WAVE / WAVES_ACROSS; }
  static DEVICE u32 first_row() { return band() * DOWN * TILE; }
  static DEVICE u32 first_column() { return thread_index() / WAVE % WAVES_ACROSS * ACROSS * TILE; }

  // One row of matrix tiles from each wave. The rows are shifted, to spread them over the banks.
  struct alignas(32) Sums {
    Wide<T> items[BANDS * TILE * COLUMNS];
    DEVICE Wide<T> &at(u32 row, u32 column) {
      u32 shift = ((row ^ row >> 2 ^ row >> 3) & 1) * 16 + (row & 2) * 4;
      return items[row * COLUMNS + (column ^ shift)];
    }
  };

  static constexpr u32 ROW_STEP = BLOCK / (COLUMNS / QUAD);
  static constexpr u32 ROWS_AT_ONCE = least(TILE / ROW_STEP, 4u);
  using Quads = Array<Wide<T>, ROWS_AT_ONCE * QUAD>;

  static DEVICE u32 quad_column() { return thread_index() % (COLUMNS / QUAD) * QUAD; }

  // Passes the sums through shared memory, so that a wave's accesses to the result are wide and
  // contiguous. `take(row, quads)` gets those at `quad_column()` of ROWS_AT_ONCE rows, ROW_STEP
  // apart. Some may lie past `rows`. The loops are rolled, since `take` may be long.
  template <class F> DEVICE void for_each_quads(Sums &shared, u32 rows, F take) const {
    ROLLED
    for (u32 round = 0; round < DOWN && round * TILE < rows; round++) {
      barrier();
      UNROLL
      for (u32 i = 0; i < DOWN; i++)
        if (i == round)
          leave(shared, i);
      barrier();
      ROLLED
      for (u32 line = thread_index() / (COLUMNS / QUAD); line < BANDS * TILE;
           line += ROWS_AT_ONCE * ROW_STEP) {
        Array<Vector<Wide<T>, QUAD>, ROWS_AT_ONCE> quads;
        UNROLL
        for (u32 i = 0; i < ROWS_AT_ONCE; i++)
          quads[i] = quads[i].load(&shared.at(line + i * ROW_STEP, quad_column()));
        if (u32 row = (line / TILE * DOWN + round) * TILE + line % TILE; row < rows)
          take(row, bit_cast<Quads>(quads));
      }
    }
  }

  // The places of every second tile are a constant apart. Working them out again for each round
  // saves the registers to keep them in.
  DEVICE void leave(Sums &shared, u32 i) const {
    u32 first = computed_here(first_column());
    UNROLL
    for (u32 both = 0; both < least(ACROSS, 2u) * TILE_ITEMS; both++) {
      u32 odd = both / TILE_ITEMS, item = both % TILE_ITEMS;
      Wide<T> *to = &shared.at(band() * TILE + Tile<T>::row(item),
                               first + odd * TILE + Tile<T>::column(item));
      UNROLL
      for (u32 j = odd; j < ACROSS; j += 2)
        to[(j - odd) * TILE] = this->sums[i][j][item];
    }
  }
};

// The first `count` of `element(i)`, rounded, in one access if they allow it.
template <class Out, class F> DEVICE void store_quad(Out *to, u32 count, F element) {
  auto quad = Vector<Out, QUAD>::rounded(element);
  if (count >= QUAD && reinterpret_cast<u64>(to) % sizeof(quad) == 0)
    return quad.store(to);
  UNROLL
  for (u32 i = 0; i < QUAD; i++)
    if (i < count)
      to[i] = quad[i];
}
