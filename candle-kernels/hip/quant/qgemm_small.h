// Quantized weights as a small GEMM takes them: a piece is a unit, and it becomes f16.

#include "matmul/gemm_small.h"
#include "quant/q8_block.h"

template <class U> struct QuantizedWeights {
  static constexpr u32 RUNS = U::RUNS;
  using Run = Array<Vector<f16, 8>, 2>;
  U unit;

  static DEVICE u32 piece_of(u32 run) { return U::unit_of(run); }
  static DEVICE u32 place_of(u32 run) { return U::place_of(run); }
  template <u32> static DEVICE u32 vector_of(u32 piece, u32 r, u32 i) {
    return 2 * U::run_of(piece, r) + i;
  }

  static DEVICE u32 pieces(u32 depth) { return depth / (RUNS * RUN); }

  // No load has a condition. Past the depth the last piece is read again, and scaled to zero.
  template <u32> DEVICE void load(const WeightLine &line, u32 piece, u32 depth) {
    unit.load(PassingPlanes{line.planes}, line.first_unit + least(piece, pieces(depth) - 1));
  }

  DEVICE Run run(const WeightLine &line, u32 piece, u32 depth, u32 r) const {
    return as_halves<U>(unit.run(piece, r), piece < pieces(depth) ? line.planes.gain : 0);
  }

  // They have all rows' first vectors, then all rows' second, and so on.
  static DEVICE Vector<f16, 8> activations(const LinearArgs &args, u32 row, u32 at) {
    return typed<Vector<f16, 8>>(args.src)[least(at, args.k / 8 - 1) * args.m + row];
  }
};
