// GEMV with an expert's quantized weights for each slot, whose tokens may be in any order.
// CUDA counterparts: moe/moe_gguf.cu, and indexed_moe_forward in quantized.cu.

#include "matmul/grouped.h"
#include "prelude/group.h"
#include "quant/q8_block.h"

// A run of threads shares a few columns, a unit each.
template <Quantized FORMAT, class> DEVICE void qgemv(const GroupedMatmulArgs &args, u64 block) {
  using U = Unit<FORMAT>;
  constexpr u32 C = U::RUNS < 4 ? QGEMV_COLUMNS : QGEMV_COLUMNS / 2;
  ColumnGroup group(args, block, C);
  u32 runs = args.k / RUN, units = runs / U::RUNS, first_units[C];
  u32 first_run = Slot(args.routing, group.slot).input * runs;
  UNROLL
  for (u32 c = 0; c < C; c++)
    first_units[c] = group.weight_row(args, c) * units;

  Array<f32, C> sums = {};
  ROLLED
  for (u32 at = group.first_column < args.n ? group.lane : units; at < units; at += group.lanes) {
    U weights[C];
    UNROLL
    for (u32 c = 0; c < C; c++)
      weights[c].load(PassingPlanes{args.planes}, first_units[c] + at);
    UNROLL
    for (u32 r = 0; r < U::RUNS; r++) {
      u32 run = first_run + U::run_of(at, r);
      Q8Block x = {typed<Bytes>(args.src)[run], typed<Q8Factors>(args.scales)[run]};
      UNROLL
      for (u32 c = 0; c < C; c++)
        sums[c] = dot_run<U>(weights[c].run(at, r), x, sums[c]);
    }
  }
  group.store(args, reduce_along<BLOCK>(sums, group.lanes, Each<Plus>{}));
}
