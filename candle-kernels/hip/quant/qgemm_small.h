// Quantized weights as a small GEMM takes them: a piece is a unit, and it becomes f16.

#include "matmul/gemm_small.h"
#include "quant/q8_block.h"

template <class U> struct QuantizedWeights {
  static constexpr u32 RUNS = U::RUNS;
  static constexpr bool INTERLEAVED = true;
  using Run = Array<Vector<f16, 8>, 2>;
  U unit = {};

  static DEVICE u32 piece_of(u32 run) { return U::unit_of(run); }
  static DEVICE u32 place_of(u32 run) { return U::place_of(run); }
  template <u32> static DEVICE u32 vector_of(u32 piece, u32 r, u32 i) {
    return 2 * U::run_of(piece, r) + i;
  }

  template <u32> DEVICE void load(const WeightLine &line, u32 piece, u32 depth) {
    unit = {};
    if (piece < depth / (RUNS * RUN))
      unit.load(PassingPlanes{line.planes}, line.first_unit + piece);
  }

  DEVICE Run run(u32 piece, u32 r, f32 gain) const {
    return as_halves<U>(unit.run(piece, r), gain);
  }
};
