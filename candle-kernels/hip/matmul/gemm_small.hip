// Small GEMMs with float weights, and the ops after them. It has no CUDA counterpart.

#include "matmul/gemm_small.h"

template <class T> struct FloatLines : LineStager<T, GEMM_SMALL_TILE, true, GEMM_SMALL_K<T>> {
  template <class F>
  DEVICE FloatLines(u32 depth, F line_at)
      : FloatLines::LineStager(
            [&](u32 index) {
              WeightLine line = line_at(index);
              return typed<T>(line.planes.starts[0]) + u64(line.first_unit) * VECTOR_SIZE<T>;
            },
            1, depth) {}
};

template <GemmSmall FORM, class T> DEVICE void gemm_small(const GemmSmallArgs &args, u32 block) {
  constexpr u32 ROWS = FORM == GemmSmall::Short ? GEMM_SMALL_TILE / 2 : GEMM_SMALL_TILE;
  run_gemm_small<T, ROWS, FloatLines<T>>(args, block);
}
