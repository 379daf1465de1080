// Several rows times up to three matrices of stored weights, with an epilogue. It serves GEMMs
// that have too few large tiles to fill the GPU, so its tile is small, and the waves of a block
// share the depth instead.

#include "matmul/block_gemm.h"
#include "matmul/epilogue.h"

template <class T> constexpr u32 GEMM_SMALL_K = BLOCK / WAVE *SLICE<T>;

// A line of weights: its matrix, and its first unit there.
struct WeightLine {
  Planes planes;
  u32 first_unit;
};

template <class T, u32 ROWS, class Weights> struct SmallGemm {
  static constexpr u32 WAVES = BLOCK / WAVE, DOWN = ROWS / TILE, ACROSS = GEMM_SMALL_TILE / TILE;
  static constexpr u32 DEEP = GEMM_SMALL_K<T>, PITCH = DEEP + VECTOR_SIZE<T>;

  union alignas(16) Shared {
    struct {
      T left[ROWS * PITCH], right[GEMM_SMALL_TILE * PITCH];
    } slices;
    f32 sums[WAVES][ROWS][GEMM_SMALL_TILE + 1];
  };

  struct Operands {
    LineStager<T, ROWS, true, DEEP> left;
    Weights right;

    DEVICE void fetch(u32 k) {
      if (k < left.depth) {
        right.fetch(k);
        left.fetch(k);
      }
    }
  };

  // `held` has fetched the first slice. Each wave's sums are left in `shared`.
  static DEVICE void finish(Shared &shared, Operands &held, u32 depth) {
    u32 wave = thread_index() / WAVE;
    T *left = shared.slices.left, *right = shared.slices.right;
    TileSums<T> sums[DOWN][ACROSS] = {};
    ROLLED
    for (u32 k = 0; k < depth; k += DEEP) {
      held.left.place(left);
      held.right.place(right);
      barrier();
      held.fetch(k + DEEP);
      multiply_slice<T>(sums, left + wave * SLICE<T>, right + wave * SLICE<T>, PITCH);
      barrier();
    }
    UNROLL
    for (u32 tile = 0; tile < DOWN * ACROSS; tile++) {
      u32 i = tile / ACROSS, j = tile % ACROSS;
      UNROLL
      for (u32 item = 0; item < TILE_ITEMS; item++)
        shared.sums[wave][i * TILE + Tile<T>::row(item)][j * TILE + Tile<T>::column(item)] =
            sums[i][j][item];
    }
    barrier();
  }

  static DEVICE f32 total(const Shared &shared, u32 row, u32 line) {
    f32 sum = 0;
    UNROLL
    for (u32 wave = 0; wave < WAVES; wave++)
      sum += shared.sums[wave][row][line];
    return sum;
  }
};

// A tile's lines of weights are neighbours, or half from each of a pair of matrices. `Weights` is
// their stager, made from the depth and a function that gives each `WeightLine`.
template <class T, u32 ROWS, class Weights>
DEVICE void run_gemm_small(const GemmSmallArgs &args, u32 block) {
  constexpr u32 ROW_STEP = BLOCK / GEMM_SMALL_TILE, N = ROWS / ROW_STEP;
  using Kernel = SmallGemm<T, ROWS, Weights>;
  SHARED typename Kernel::Shared shared;

  const GemmGroup &group = group_of(args.groups, block);
  u32 tile = block - group.first_block, first_row = divmod(tile, args.row_tiles) * ROWS;
  u32 width = group.paired ? GEMM_SMALL_TILE / 2 : GEMM_SMALL_TILE, first_column = tile * width;
  // Past the last row or column that one is read again, and the sums are dropped.
  auto row_at = [&](u32 row) { return least(first_row + row, args.m - 1); };
  auto column_at = [&](u32 line) {
    return least(first_column + (line & (width - 1)), group.n - 1);
  };
  auto input = [&](u32 row) { return typed<T>(args.src) + row_at(row) * args.k; };
  auto weights = [&](u32 line) {
    WeightLine found = {{}, column_at(line) * group.pitch};
    UNROLL
    for (u32 plane = 0; plane < 4; plane++)
      found.planes.starts[plane] =
          line < width ? +group.weights[0].starts[plane] : +group.weights[1].starts[plane];
    found.planes.gain = line < width ? +group.weights[0].gain : +group.weights[1].gain;
    return found;
  };
  typename Kernel::Operands held = {{input, 1, args.k}, {args.k, weights}};
  held.fetch(0);

  // A thread finishes N rows of one column.
  u32 line = thread_index() % GEMM_SMALL_TILE;
  auto own_row = [](u32 i) { return thread_index() / GEMM_SMALL_TILE + i * ROW_STEP; };
  Array<u32, N> rows;
  Values<N> scales;
  UNROLL
  for (u32 i = 0; i < N; i++) {
    rows[i] = row_at(own_row(i));
    scales[i] = args.scales ? typed<f32>(args.scales)[rows[i]] : 1;
  }
  EpilogueValues<N> epilogue_args = load_epilogue_args(group, rows, column_at(line));

  Kernel::finish(shared, held, args.k);
  if (line >= width || first_column + line >= group.n)
    return;
  Values<2 * N> products;
  f32 without_gain[2] = {1 / group.weights[0].gain, 1 / group.weights[1].gain};
  update(products, [&](u32 i) {
    return i < N || group.paired ? Kernel::total(shared, own_row(i % N), line + i / N * width) *
                                       without_gain[i / N] * scales[i % N]
                                 : 0;
  });
  Values<N> results = run_epilogue(group, args.dtype, products, epilogue_args);
  with_float_type(group.dst_type, [&](auto type) {
    using Out = decltype(type);
    UNROLL
    for (u32 i = 0; i < N; i++)
      if (first_row + own_row(i) < args.m)
        typed<Out>(group.dst)[(first_row + own_row(i)) * group.n + first_column + line] =
            narrow<Out>(results[i]);
  });
}
