// What the tiled GEMMs of quantized weights share, above all how they fetch the weights.

#include "matmul/grouped.h"
#include "quant/ggml.h"

// Two threads share a row of weights, and take its units in turn. They fetch SLICES slices at a
// time.
template <class U, u32 LINES, u32 SLICES> struct WeightFetcher {
  static_assert(SLICE<f16> == 2 * RUN);
  static constexpr u32 STEP = BLOCK / 2, COUNT = LINES / STEP;
  static constexpr u32 PERIOD = SLICES, UNITS = PERIOD / U::RUNS;
  // Whether a unit's two runs are neighbours. Otherwise each thread has one run of each slice.
  static constexpr bool HOLDS_WHOLE_SLICES = U::SPREAD == 1 && U::RUNS == 2;
  const Planes &planes;
  u32 first_units[COUNT], last_unit;
  U held[COUNT][UNITS];

  static DEVICE u32 line(u32 i) { return thread_index() / 2 + i * STEP; }
  static DEVICE u32 side() { return thread_index() % 2; }

  DEVICE WeightFetcher(const Planes &planes, u32 first_row, u32 count, u32 k, u32 depth, u32 pitch)
      : planes(planes), last_unit(depth / (U::RUNS * RUN) - 1) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      first_units[i] =
          (first_row + least(line(i), count - 1)) * (pitch / (U::RUNS * RUN)) + k / (U::RUNS * RUN);
  }

  DEVICE void fetch(u32 slice) {
    // Whole blocks tell the compiler which of the units' fields are the same.
    constexpr u32 WHOLE = least(U::BLOCK_UNITS, 2 * UNITS);
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      UNROLL
      for (u32 j = 0; j < UNITS; j++) {
        u32 own = 2 * j + side(),
            block = least((slice / U::RUNS * 2 + own) / WHOLE, last_unit / WHOLE);
        held[i][j].load(planes, (first_units[i] / WHOLE + block) * WHOLE + own % WHOLE);
      }
    }
  }

  // Of the thread's line `i`. `run` counts from the slice `fetched`, and is the first thread's.
  DEVICE Run run_at(u32 i, u32 fetched, u32 run) const {
    return held[i][U::unit_of(run) / 2].run(own_unit(fetched, run), U::place_of(run));
  }
  // Zero past the depth.
  DEVICE f32 gain_at(u32 fetched, u32 run) const {
    return own_unit(fetched, run) <= last_unit ? planes.gain : 0;
  }
  static DEVICE u32 own_unit(u32 fetched, u32 run) {
    return fetched / U::RUNS * 2 + U::unit_of(run) + side();
  }
};

// With activations that an earlier launch has laid out in slices of T.
template <class T, u32 ROWS, u32 COLUMNS, class Stager>
DEVICE void sliced_gemm(const GroupedMatmulArgs &args, u64 block) {
  auto weights = [&](u32 first_row, u32 count, u32 k, u32 depth) {
    return Stager(args.planes, first_row, count, k, depth, args.k);
  };
  auto rows = [&](auto input_of, u32 k, u32) {
    const SlicedRows &layout = args.sliced;
    auto *first = typed<DepthVector<T>>(args.src) + k / SLICE<T> * layout.slice_stride;
    auto line = [&](u32 row) { return first + input_of(row) * layout.row_stride; };
    return SliceStager<T, ROWS>(line, layout.slice_stride, layout.slices - k / SLICE<T>);
  };
  grouped_gemm<T, ROWS, COLUMNS>(args, block, rows, weights);
}
