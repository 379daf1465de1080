// GEMM with quantized weights, which become f16 on their way to shared memory.
// CUDA counterparts: mmq_gguf/ and moe/moe_wmma_gguf.cu.

#define WAVES_PER_SIMD 2
#include "quant/weight_stager.h"

// 256 weights, which for most formats is a cache line, where registers allow it.
template <class U, u32 LINES>
constexpr u32 SLICES_FETCHED = U::RUNS == 1 || (LINES > BLOCK / 2 &&
                                                (U::BITS > 4 || !has_matrix_cores<f16>))
                                   ? 4
                                   : 8;

// Each thread gives a slice one run.
template <class U, u32 LINES>
struct HalfStager : WeightFetcher<U, LINES, SLICES_FETCHED<U, LINES>> {
  using Base = WeightFetcher<U, LINES, SLICES_FETCHED<U, LINES>>;
  using Base::Base;
  static constexpr bool PLACES_EARLY = Base::COUNT > 1;

  DEVICE void place(Slice<f16, LINES> &to, u32 slice, u32 held_at) const {
    // Where a unit's runs are neighbours, they go to two slices. The activations are `crossed` too.
    u32 run = Base::HOLDS_WHOLE_SLICES ? held_at / 2 * 4 + held_at % 2 : held_at * 2;
    f32 gain = this->gain_at(slice - held_at, run);
    UNROLL
    for (u32 i = 0; i < Base::COUNT; i++) {
      auto halves = as_halves<U>(this->run_at(i, slice - held_at, run), gain);
      to.at(Base::line(0), 2 * Base::side(), i * Base::STEP) = halves[0];
      to.at(Base::line(0), 2 * Base::side() + 1, i * Base::STEP) = halves[1];
    }
  }
};

template <Quantized FORMAT, u32 ROWS, u32 COLUMNS>
DEVICE void qgemm(const GroupedMatmulArgs &args, u64 block) {
  sliced_gemm<f16, ROWS, COLUMNS, HalfStager<Unit<FORMAT>, COLUMNS>>(args, block);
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
