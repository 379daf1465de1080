// GEMV of up to 8 rows with quantized weights, which is bound by reading the weights once.
// CUDA counterparts: mmvq_gguf.cu, moe/moe_gguf.cu and indexed_moe_forward in quantized.cu.

#include "matmul/grouped.h"
#include "prelude/group.h"
#include "quant/q8_block.h"

// A run of threads shares a few columns, a unit each. A row's sums do not depend on M.
template <Quantized FORMAT, u32 M> DEVICE void qgemv(const GroupedMatmulArgs &args, u64 block) {
  using U = Unit<FORMAT>;
  constexpr u32 C = U::RUNS < 4 ? QGEMV_COLUMNS : QGEMV_COLUMNS / 2;
  ColumnGroup group(args, block, M, C);
  u32 runs = args.k / RUN, units = runs / U::RUNS, first_units[C], first_runs[M];
  UNROLL
  for (u32 c = 0; c < C; c++)
    first_units[c] = group.weight_row(args, c) * units;
  UNROLL
  for (u32 m = 0; m < M; m++)
    first_runs[m] =
        (M == 1 ? Slot(args.routing, group.first_slot).input : least(m, args.m - 1)) * runs;

  Array<f32, M *C> sums = {};
  ROLLED
  for (u32 at = group.first_column < args.n ? group.lane : units; at < units; at += group.lanes) {
    U weights[C];
    UNROLL
    for (u32 c = 0; c < C; c++)
      weights[c].load(PassingPlanes{args.planes}, first_units[c] + at);
    UNROLL
    for (u32 r = 0; r < U::RUNS; r++) {
      Run decoded[C];
      UNROLL
      for (u32 c = 0; c < C; c++)
        decoded[c] = weights[c].run(at, r);
      UNROLL
      for (u32 m = 0; m < M; m++) {
        u32 run = first_runs[m] + U::run_of(at, r);
        Q8Block x = {typed<Bytes>(args.src)[run], typed<Vector<f32, 2>>(args.scales)[run]};
        UNROLL
        for (u32 c = 0; c < C; c++)
          sums[m * C + c] = dot_run<U>(decoded[c], x, sums[m * C + c]);
      }
    }
  }
  group.store<C>(args, reduce_along<BLOCK>(sums, group.lanes, Each<Plus>{}));
}

template <Quantized FORMAT, class> DEVICE void qgemv_1(const GroupedMatmulArgs &args, u64 block) {
  qgemv<FORMAT, 1>(args, block);
}

template <Quantized FORMAT, class> DEVICE void qgemv_4(const GroupedMatmulArgs &args, u64 block) {
  qgemv<FORMAT, 4>(args, block);
}

template <Quantized FORMAT, class> DEVICE void qgemv_8(const GroupedMatmulArgs &args, u64 block) {
  qgemv<FORMAT, 8>(args, block);
}
