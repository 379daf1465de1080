// Several rows times up to three matrices of stored weights, with an epilogue. It serves products
// that have too few large tiles to fill the GPU, so its tile is small, and the waves of a block
// share the depth instead.

#include "block_product.h"
#include "epilogue.h"
#include "prelude/two_blocks.h"

template <class T> constexpr u32 PANEL_DEPTH = BLOCK / WAVE *SLICE<T>;

// A line of weights: its matrix, and its first unit there.
struct WeightLine {
  Planes planes;
  u32 first_unit;
};

template <class T, u32 ROWS, class Weights> struct PanelProduct {
  static constexpr u32 WAVES = BLOCK / WAVE, DOWN = ROWS / TILE, ACROSS = PANEL_SIDE / TILE;
  static constexpr u32 DEEP = PANEL_DEPTH<T>, PITCH = DEEP + PACKET<T>;

  union alignas(16) Shared {
    struct {
      T left[ROWS * PITCH], right[PANEL_SIDE * PITCH];
    } slices;
    f32 sums[WAVES][ROWS][PANEL_SIDE + 1];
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
DEVICE void multiply_panel(const PanelArgs &args, u32 block) {
  constexpr u32 ROW_STEP = BLOCK / PANEL_SIDE, N = ROWS / ROW_STEP;
  using Product = PanelProduct<T, ROWS, Weights>;
  SHARED typename Product::Shared shared;

  const ProductJob &job = job_of(args.jobs, block);
  u32 tile = block - job.first_block, first_row = peel(tile, args.row_tiles) * ROWS;
  u32 width = job.paired ? PANEL_SIDE / 2 : PANEL_SIDE, first_column = tile * width;
  // Past the last row or column that one is read again, and the sums are dropped.
  auto row_at = [&](u32 row) { return least(first_row + row, args.rows - 1); };
  auto column_at = [&](u32 line) {
    return least(first_column + (line & (width - 1)), job.columns - 1);
  };
  auto input = [&](u32 row) { return typed<T>(args.src) + row_at(row) * args.depth; };
  auto weights = [&](u32 line) {
    WeightLine found = {{}, column_at(line) * job.pitch};
    UNROLL
    for (u32 plane = 0; plane < 4; plane++)
      found.planes.starts[plane] =
          line < width ? +job.weights[0].starts[plane] : +job.weights[1].starts[plane];
    found.planes.gain = line < width ? +job.weights[0].gain : +job.weights[1].gain;
    return found;
  };
  typename Product::Operands held = {{input, 1, args.depth}, {args.depth, weights}};
  held.fetch(0);

  // A thread finishes N rows of one column.
  u32 line = thread_index() % PANEL_SIDE;
  auto own_row = [](u32 i) { return thread_index() / PANEL_SIDE + i * ROW_STEP; };
  Array<u32, N> rows;
  Values<N> scales;
  UNROLL
  for (u32 i = 0; i < N; i++) {
    rows[i] = row_at(own_row(i));
    scales[i] = args.scales ? typed<f32>(args.scales)[rows[i]] : 1;
  }
  Terms<N> terms = load_terms(job, rows, column_at(line));

  Product::finish(shared, held, args.depth);
  if (line >= width || first_column + line >= job.columns)
    return;
  Values<2 * N> products;
  f32 without_gain[2] = {1 / job.weights[0].gain, 1 / job.weights[1].gain};
  update(products, [&](u32 i) {
    return i < N || job.paired ? Product::total(shared, own_row(i % N), line + i / N * width) *
                                     without_gain[i / N] * scales[i % N]
                               : 0;
  });
  Values<N> results = run_epilogue(job, args.dtype, products, terms);
  with_float_type(job.dst_type, [&](auto type) {
    using Out = decltype(type);
    UNROLL
    for (u32 i = 0; i < N; i++)
      if (first_row + own_row(i) < args.rows)
        typed<Out>(job.dst)[(first_row + own_row(i)) * job.columns + first_column + line] =
            narrow<Out>(results[i]);
  });
}
