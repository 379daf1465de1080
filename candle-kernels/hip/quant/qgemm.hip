// GEMM with quantized weights, which become f16 on their way to shared memory.
// CUDA counterparts: mmq_gguf/ and moe/moe_wmma_gguf.cu.

#include "matmul/grouped.h"
#include "quant/ggml.h"

// A thread takes one run of one row of weights.
template <class U> struct WeightStager {
  static_assert(SLICE<f16> == 2 * RUN && BLOCK == 2 * GEMM_TILE);
  const Planes &planes;
  u32 first_run, run = 0;
  U unit = {};

  DEVICE void fetch(u32 k) {
    run = first_run + k / RUN;
    unit.load(planes, U::unit_of(run));
  }

  DEVICE void place(f16 *slice) const {
    auto halves = as_halves<U>(unit.run(U::unit_of(run), U::place_of(run)), planes.gain);
    f16 *to = slice + thread_index() / 2 * SLICE_PITCH<f16> + thread_index() % 2 * RUN;
    halves[0].store(to), halves[1].store(to + RUN / 2);
  }
};

template <Quantized FORMAT, u32 ROWS> DEVICE void qgemm(const GroupedMatmulArgs &args, u64 block) {
  grouped_gemm<f16, ROWS, true>(args, block, [&](u32 first_row, u32 count, u32 k, u32) {
    u32 row = first_row + least(thread_index() / 2, count - 1);
    return WeightStager<Unit<FORMAT>>{args.planes,
                                      row * (args.k / RUN) + k / RUN + thread_index() % 2};
  });
}

template <Quantized FORMAT, class>
DEVICE void qgemm_short(const GroupedMatmulArgs &args, u64 block) {
  qgemm<FORMAT, GEMM_SHORT_TILE>(args, block);
}

template <Quantized FORMAT, class>
DEVICE void qgemm_tall(const GroupedMatmulArgs &args, u64 block) {
  qgemm<FORMAT, GEMM_TILE>(args, block);
}
