// Several rows times up to three matrices of stored weights, with an epilogue. It serves GEMMs
// that have too few large tiles to fill the GPU, so its tile is small, and the waves of a block
// share the depth instead.

#include "matmul/epilogue.h"
#include "matmul/small_tiles.h"

// A tile's lines of weights are neighbours, or half from each of a pair of matrices.
template <class T, u32 ROWS, class Weights, class Tail>
DEVICE void run_gemm_small(const LinearArgs &args, u32 block, Tail tail) {
  constexpr u32 ROW_STEP = BLOCK / GEMM_SMALL_TILE, N = ROWS / ROW_STEP;
  using Tiles = Choose<is_half<T> && Tile<T>::DEPTH == TILE, DirectTiles<T, ROWS, Weights>,
                       StagedTiles<T, ROWS, Weights>>;
  auto &shared = Tiles::Shared::get();

  const GemmGroup &group = group_of(args, block);
  u32 tile = block, first_row = divmod(tile, args.row_tiles) * ROWS;
  u32 width = group.paired ? GEMM_SMALL_TILE / 2 : GEMM_SMALL_TILE, first_column = tile * width;
  // Past the last row or column that one is read again, and the sums are dropped.
  auto column_at = [&](u32 line) {
    return least(first_column + (line & (width - 1)), group.n - 1);
  };
  // A group that is not paired has the same matrix twice.
  Tiles tiles(args, first_row, [&](u32 half, u32 line) {
    return WeightLine{group.weights[half / TILE], column_at(half + line) * group.pitch};
  });
  tiles.finish(shared);

  // A thread finishes N rows of one column.
  u32 line = thread_index() % GEMM_SMALL_TILE;
  if (line >= width || first_column + line >= group.n)
    return;
  auto own_row = [](u32 i) { return thread_index() / GEMM_SMALL_TILE + i * ROW_STEP; };
  Array<u32, N> rows, read_rows;
  Values<N> scales;
  UNROLL
  for (u32 i = 0; i < N; i++) {
    rows[i] = first_row + own_row(i), read_rows[i] = least(rows[i], args.m - 1);
    scales[i] = args.scales ? typed<f32>(args.scales)[read_rows[i]] : 1;
  }
  EpilogueValues<N> epilogue_args = load_epilogue_args(group, read_rows, first_column + line);
  Values<2 *N> products = {};
  UNROLL
  for (u32 i = 0; i < 2 * N; i++) {
    if (i >= N && !group.paired)
      continue;
    UNROLL
    for (u32 wave = 0; wave < BLOCK / WAVE; wave++)
      products[i] += shared.sums[wave][own_row(i % N)][line + i / N * width];
    products[i] = products[i] * (1 / group.weights[i / N].gain) * scales[i % N];
  }
  Values<N> results = run_epilogue(group, args.dtype, products, epilogue_args);
  store_results(args, group, rows, first_column + line, results, tail);
}
