// What the quantized and grouped (MoE) matmuls share: which input, weights and output each slot
// has, and the tiled form. Without routing, slot i is row i and there is one expert.

#include "index/ids.h"
#include "matmul/stagers.h"
#include "prelude/float_type.h"

struct Slot {
  u32 input, output;
  // False for a slot whose token is out of range. It then reads row 0, and stores nothing.
  bool valid;

  DEVICE Slot(const Routing &routing, u32 slot) {
    output = routing.tokens ? typed<u32>(routing.tokens)[slot] : slot;
    valid = !routing.tokens || accept(output, routing.token_check);
    output = input = valid ? output : 0;
    divmod(input, routing.slots_per_input);
  }

  DEVICE f32 factor(const Routing &routing) const {
    return routing.factors ? typed<f32>(routing.factors)[output] : 1;
  }
};

// The block of a kernel that gives each few columns of one slot to a run of threads.
struct ColumnGroup {
  u32 lanes, lane, slot, expert, first_column;

  DEVICE ColumnGroup(const GroupedMatmulArgs &args, u64 block, u32 columns) {
    lanes = 1 << args.lanes_shift;
    lane = thread_index() & (lanes - 1);
    first_column = (global_thread(divmod(block, args.column_tiles)) >> args.lanes_shift) * columns;
    slot = block;
    expert = args.routing.experts ? typed<u32>(args.routing.experts)[slot] : 0;
    if (!accept(expert, args.routing.expert_check))
      first_column = args.n, expert = 0;
  }

  // Among all the experts' rows of weights. Past the last column that one is read again.
  DEVICE u32 weight_row(const GroupedMatmulArgs &args, u32 c) const {
    return expert * args.n + least(first_column + c, args.n - 1);
  }

  template <u32 C>
  DEVICE void store(const GroupedMatmulArgs &args, const Array<f32, C> &sums) const {
    if (lane != 0)
      return;
    Slot own(args.routing, slot);
    f32 factor = own.factor(args.routing);
    with_float_type(args.dst_type, [&](auto type) {
      using T = decltype(type);
      T *line = typed<T>(args.dst) + u64(own.output) * args.n + first_column;
      UNROLL
      for (u32 c = 0; c < C; c++)
        if (own.valid && first_column + c < args.n)
          line[c] = narrow<T>(sums[c] * factor);
    });
  }
};

// The first of 0..count for which `is_before` is false.
template <class F> DEVICE u32 partition_point(u32 count, F is_before) {
  u32 low = 0;
  while (low < count) {
    u32 middle = low + (count - low) / 2;
    if (is_before(middle))
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

// A block takes a tile of one expert's rows and columns, and one split of the depth.
// `weights(row, count, k, depth)` gives the stager for `count` rows of weights, from depth k, and
// `rows(input_of, k, depth)` that for the inputs whose numbers `input_of(row)` gives.
template <class T, u32 ROWS, u32 COLUMNS, class Rows, class Weights>
DEVICE void grouped_gemm(const GroupedMatmulArgs &args, u64 block, Rows rows, Weights weights) {
  const Routing &routing = args.routing;
  u32 tile = divmod(block, args.row_tiles),
      first_column = divmod(block, args.column_tiles) * COLUMNS;
  u32 columns = least(COLUMNS, args.n - first_column), split = block;
  u32 k = split * args.k_per_split, depth = least(args.k_per_split, args.k - k);
  u32 expert = 0, first = tile * ROWS, end = args.m;
  if (routing.experts) {
    // Each expert may end in a part of a tile, so each is given one tile more.
    const u32 *starts = typed<u32>(routing.starts);
    auto first_tile = [&](u32 e) { return starts[e] / ROWS + e; };
    expert =
        partition_point(routing.expert_check.limit, [&](u32 e) { return first_tile(e) <= tile; }) -
        1;
    first = starts[expert] + (tile - first_tile(expert)) * ROWS, end = starts[expert + 1];
    if (first >= end)
      return;
  }

  auto slot_at = [&](u32 row) {
    u32 rank = least(first + row, end - 1);
    return Slot(routing, routing.experts ? typed<u32>(routing.order)[rank] : rank);
  };
  using Product = BlockGemm<T, ROWS, COLUMNS>;
  SHARED union {
    typename Product::Shared product;
    struct {
      typename Product::Sums sums;
      u32 outputs[ROWS];
      f32 factors[ROWS];
    } result;
  } shared;
  Product product;
  product.run(shared.product, rows([&](u32 row) { return u64(slot_at(row).input); }, k, depth),
              weights(expert * args.n + first_column, columns, k, depth),
              (depth + SLICE<T> - 1) / SLICE<T>);

  barrier();
  if (u32 row = thread_index(); row < ROWS) {
    Slot own = slot_at(row);
    f32 scale = args.scales ? typed<f32>(args.scales)[own.input] : 1;
    shared.result.outputs[row] = own.valid && first + row < end ? own.output : ~0u;
    shared.result.factors[row] = own.factor(routing) * scale;
  }
  f32 without_gain = 1 / args.planes.gain;
  u32 column = Product::quad_column(), count = columns - least(column, columns);
  product.for_each_quads(shared.result.sums, end - first, [&](u32 row, const auto &sums) {
    with_float_type(args.dst_type, [&](auto type) {
      UNROLL
      for (u32 i = 0; i < Product::ROWS_AT_ONCE; i++) {
        u32 output = shared.result.outputs[row + i * Product::ROW_STEP];
        f32 factor = shared.result.factors[row + i * Product::ROW_STEP];
        u64 at = (u64(split) * args.m + output) * args.n + first_column + column;
        if (output != ~0u)
          store_quad(typed<decltype(type)>(args.dst) + at, count,
                     [&](u32 j) { return sums[i * QUAD + j] * without_gain * factor; });
      }
    });
  });
}
