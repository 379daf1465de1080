// Mixtures of experts: routing, and the grouped matmuls with unquantized weights.
// CUDA counterparts: moe/moe_align.cu and moe/moe_wmma.cu.

#define WAVES_PER_SIMD 2
#include "matmul/grouped.h"
#include "prelude/group.h"

template <class T> DEVICE const T *weight_row(const GroupedMatmulArgs &args, u32 row) {
  return typed<T>(args.planes.starts[0]) + u64(row) * args.k;
}

template <class T> DEVICE void expert_gemv(const GroupedMatmulArgs &args, u64 block) {
  constexpr u32 C = QGEMV_COLUMNS, N = VECTOR_SIZE<T>;
  using P = Vector<T, N>;
  ColumnGroup group(args, block, C);
  const T *src = typed<T>(args.src) + u64(Slot(args.routing, group.slot).input) * args.k;
  Array<f32, C> sums = {};
  ROLLED
  for (u32 k = group.lane * N; k < args.k; k += group.lanes * N) {
    P x = P::load(src + k);
    UNROLL
    for (u32 c = 0; c < C; c++)
      sums[c] = dot(x, P::load(weight_row<T>(args, group.weight_row(args, c)) + k), sums[c]);
  }
  group.store(args, reduce_along<BLOCK>(sums, group.lanes, Each<Plus>{}));
}

// Where each expert's slots start in the sorted order. Any after the last one's are out of range.
DEVICE void find_starts(const GroupedMatmulArgs &args, u64 block) {
  const Routing &routing = args.routing;
  auto expert_at = [&](u32 rank) {
    return typed<u32>(routing.experts)[typed<u32>(routing.order)[rank]];
  };
  u64 expert = global_thread(block);
  if (expert > routing.expert_check.limit)
    return;
  u32 start = partition_point(args.m, [&](u32 rank) { return expert_at(rank) < expert; });
  typed<u32>(routing.starts)[expert] = start;
  if (expert == routing.expert_check.limit && start < args.m)
    report(expert_at(start), routing.expert_check);
}

template <Experts FORM, class T> DEVICE void experts(const GroupedMatmulArgs &args, u64 block) {
  constexpr bool ALIGNED = FORM != Experts::Unaligned;
  if constexpr (FORM == Experts::Starts) {
    find_starts(args, block);
  } else if constexpr (FORM == Experts::Gemv) {
    expert_gemv<T>(args, block);
  } else {
    constexpr u32 ROWS = FORM == Experts::Tall ? 128 : 32, COLUMNS = 128;
    auto weights = [&](u32 first_row, u32 count, u32 k, u32 depth) {
      auto line = [&](u32 row) {
        return weight_row<T>(args, first_row + least(row, count - 1)) + k;
      };
      return LineStager<T, COLUMNS, ALIGNED>(line, 1, depth);
    };
    auto rows = [&](auto input_of, u32 k, u32 depth) {
      auto line = [&](u32 row) { return typed<T>(args.src) + input_of(row) * args.k + k; };
      return LineStager<T, ROWS, ALIGNED>(line, 1, depth);
    };
    grouped_gemm<T, ROWS, COLUMNS>(args, block, rows, weights);
  }
}
