// GEMM with quantized weights, which become f16 on their way to shared memory.
// CUDA counterparts: mmq_gguf/ and moe/moe_wmma_gguf.cu.

#define WAVES_PER_SIMD 2
#include "matmul/grouped.h"
#include "quant/ggml.h"

// Two threads share a row of weights, and take its units in turn. Each gives a slice one run. They
// fetch 256 weights at a time, which for most formats is a cache line, where registers allow it.
template <class U, u32 LINES> struct WeightStager {
  static_assert(SLICE<f16> == 2 * RUN);
  static constexpr u32 STEP = BLOCK / 2, COUNT = LINES / STEP;
  static constexpr u32 PERIOD =
      U::RUNS == 1 || (COUNT > 1 && (U::BITS > 4 || !has_matrix_cores<f16>)) ? 4 : 8;
  static constexpr bool PLACES_EARLY = COUNT > 1;
  static constexpr u32 UNITS = PERIOD / U::RUNS;
  const Planes &planes;
  u32 first_units[COUNT], last_unit;
  U held[COUNT][UNITS];

  static DEVICE u32 line(u32 i) { return thread_index() / 2 + i * STEP; }
  static DEVICE u32 side() { return thread_index() % 2; }

  // Where a unit's runs are neighbours, they go to two slices. The activations are in that order.
  static constexpr bool IS_CROSSED = U::SPREAD == 1 && U::RUNS == 2;
  // Of the first thread.
  static DEVICE u32 run_at(u32 slice) { return IS_CROSSED ? slice / 2 * 4 + slice % 2 : slice * 2; }

  DEVICE WeightStager(const Planes &planes, u32 first_row, u32 count, u32 k, u32 depth, u32 pitch)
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

  DEVICE void place(Slice<f16, LINES> &to, u32 slice, u32 held_at) const {
    u32 run = run_at(held_at), unit = U::unit_of(run);
    u32 own = (slice - held_at) / U::RUNS * 2 + unit + side();
    f32 gain = own <= last_unit ? planes.gain : 0;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      auto halves = as_halves<U>(held[i][unit / 2].run(own, U::place_of(run)), gain);
      to.at(line(0), 2 * side(), i * STEP) = halves[0];
      to.at(line(0), 2 * side() + 1, i * STEP) = halves[1];
    }
  }
};

template <Quantized FORMAT, u32 ROWS, u32 COLUMNS>
DEVICE void qgemm(const GroupedMatmulArgs &args, u64 block) {
  using Stager = WeightStager<Unit<FORMAT>, COLUMNS>;
  auto weights = [&](u32 first_row, u32 count, u32 k, u32 depth) {
    return Stager(args.planes, first_row, count, k, depth, args.k);
  };
  auto rows = [&](auto input_of, u32 k, u32) {
    const SlicedRows &layout = args.sliced;
    auto *first = typed<DepthVector<f16>>(args.src) + k / SLICE<f16> * layout.slice_stride;
    auto line = [&](u32 row) { return first + input_of(row) * layout.row_stride; };
    return SliceStager<f16, ROWS>(line, layout.slice_stride, layout.slices - k / SLICE<f16>);
  };
  grouped_gemm<f16, ROWS, COLUMNS>(args, block, rows, weights);
}

template <Quantized FORMAT, class>
DEVICE void qgemm_32x128(const GroupedMatmulArgs &args, u64 block) {
  qgemm<FORMAT, 32, 128>(args, block);
}

template <Quantized FORMAT, class>
DEVICE void qgemm_64x128(const GroupedMatmulArgs &args, u64 block) {
  qgemm<FORMAT, 64, 128>(args, block);
}

template <Quantized FORMAT, class>
DEVICE void qgemm_128x128(const GroupedMatmulArgs &args, u64 block) {
  qgemm<FORMAT, 128, 128>(args, block);
}

template <Quantized FORMAT, class>
DEVICE void qgemm_128x256(const GroupedMatmulArgs &args, u64 block) {
  qgemm<FORMAT, 128, 256>(args, block);
}
