// Mixtures of experts: routing, and the products with unquantized weights.
// CUDA counterparts: moe/moe_align.cu and moe/moe_wmma.cu.

#include "linear.h"
#include "prelude/group.h"

template <class T> DEVICE const T *weight_row(const LinearArgs &args, u32 row) {
  return typed<T>(args.planes.starts[0]) + u64(row) * args.depth;
}

template <class T> DEVICE void dot_slot(const LinearArgs &args, u64 block) {
  constexpr u32 C = LINEAR_COLUMNS, N = PACKET<T>;
  using P = Packet<T, N>;
  ColumnGroup group(args, block, 1, C);
  const T *src = typed<T>(args.src) + u64(Slot(args.routing, group.first_slot).input) * args.depth;
  Array<f32, C> sums = {};
  ROLLED
  for (u32 k = group.lane * N; k < args.depth; k += group.lanes * N) {
    P x = P::load(src + k);
    UNROLL
    for (u32 c = 0; c < C; c++)
      sums[c] = dot(x, P::load(weight_row<T>(args, group.weight_row(args, c)) + k), sums[c]);
  }
  group.store<C>(args, reduce_along<BLOCK>(sums, group.lanes, Each<Plus>{}));
}

// Where each expert's slots start in the sorted order. Any after the last one's are out of range.
DEVICE void find_starts(const LinearArgs &args, u64 block) {
  const Routing &routing = args.routing;
  auto expert_at = [&](u32 rank) {
    return typed<u32>(routing.experts)[typed<u32>(routing.order)[rank]];
  };
  u64 expert = global_thread(block);
  if (expert > routing.expert_check.limit)
    return;
  u32 start = partition_point(args.slots, [&](u32 rank) { return expert_at(rank) < expert; });
  typed<u32>(routing.starts)[expert] = start;
  if (expert == routing.expert_check.limit && start < args.slots)
    report(expert_at(start), routing.expert_check);
}

template <Experts FORM, class T> DEVICE void experts(const LinearArgs &args, u64 block) {
  constexpr bool ALIGNED = FORM != Experts::Unaligned;
  if constexpr (FORM == Experts::Starts) {
    find_starts(args, block);
  } else if constexpr (FORM == Experts::Dot) {
    dot_slot<T>(args, block);
  } else {
    constexpr u32 ROWS = FORM == Experts::Tall ? GEMM_SIDE : SHORT_TILE;
    tiled_linear<T, ROWS, ALIGNED>(args, block, [&](u32 first_row, u32 count, u32 k, u32 depth) {
      auto line = [&](u32 row) {
        return weight_row<T>(args, first_row + least(row, count - 1)) + k;
      };
      return LineStager<T, GEMM_SIDE, ALIGNED>(line, 1, depth);
    });
  }
}
