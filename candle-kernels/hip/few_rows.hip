// Matrix products with up to 8 rows, as in decoding, which are bound by reading `rhs` once.
// The CUDA backend has no counterpart: it calls cuBLAS.

#include "matrix.h"
#include "prelude/dot.h"
#include "prelude/group.h"
#include "prelude/load_once.h"
#include "prelude/two_blocks.h"

template <FewRows FORM>
constexpr bool PACKED = FORM != FewRows::Strided1 &&FORM != FewRows::Strided8;
template <FewRows FORM>
constexpr u32 ROWS = FORM == FewRows::Packed1 || FORM == FewRows::Strided1 ? 1
                     : FORM == FewRows::Packed2                            ? 2
                     : FORM == FewRows::Packed4                            ? 4
                                                                           : 8;

// The columns of `rhs` are contiguous, as a linear layer's weights are. A run of threads shares
// a few of them, so that each packet of `lhs` is loaded once for several.
template <FewRows FORM, class T> DEVICE void few_rows_dot(const ProductArgs &args, u64 block) {
  constexpr u32 M = ROWS<FORM>, N = PACKED<FORM> ? PACKET<T> : 1, C = DOT_COLUMNS;
  using P = Packet<T, N>;
  ProductPart<T> part(args, block, M);
  u32 lanes = 1 << args.lanes_shift, lane = thread_index() & (lanes - 1);
  u64 column = (global_thread(part.column_tile) >> args.lanes_shift) * C;
  u64 lhs_step = PACKED<FORM> ? 1 : args.lhs.column_stride;
  u64 rhs_step = PACKED<FORM> ? 1 : args.rhs.row_stride;
  const T *columns[C];
  UNROLL
  for (u32 c = 0; c < C; c++)
    columns[c] = part.rhs + least(column + c, args.columns - 1) * args.rhs.column_stride;

  Array<Wide<T>, M *C> sums = {};
  u32 depth = column < args.columns ? args.depth : 0;
  ROLLED
  for (u32 k = lane * N; k < depth; k += lanes * N) {
    P weights[C];
    UNROLL
    for (u32 c = 0; c < C; c++)
      weights[c] = packet_once<P>(columns[c] + k * rhs_step);
    UNROLL
    for (u32 m = 0; m < M; m++) {
      P x = P::load(part.lhs_row(args, m) + k * lhs_step);
      UNROLL
      for (u32 c = 0; c < C; c++)
        sums[m * C + c] = dot(x, weights[c], sums[m * C + c]);
    }
  }

  sums = reduce_along<BLOCK>(sums, lanes, Each<Plus>{});
  if (lane == 0) {
    UNROLL
    for (u32 i = 0; i < M * C; i++)
      part.store(args, i / C, column + i % C, sums[i]);
  }
}

// The rows of `rhs` are contiguous, as attention's values are. A thread owns a few columns, and
// the rows of a block share the depth.
template <FewRows FORM, class T> DEVICE void few_rows_axpy(const ProductArgs &args, u64 block) {
  constexpr u32 M = ROWS<FORM>, N = PACKED<FORM> ? least(PACKET<T>, AXPY_COLUMNS) : 1;
  constexpr u32 IN_FLIGHT = M <= 2 ? 8 : 4;
  using P = Packet<T, N>;
  ProductPart<T> part(args, block, M);
  u32 lanes = 1 << args.lanes_shift, row = thread_index() >> args.lanes_shift;
  u32 step = BLOCK >> args.lanes_shift;
  u64 column = (part.column_tile * lanes + (thread_index() & (lanes - 1))) * N;
  const T *rhs = part.rhs + column * args.rhs.column_stride;

  Array<Wide<T>, N> sums[M] = {};
  auto load = [&](u32 k) { return packet_once<P>(rhs + k * args.rhs.row_stride); };
  auto take = [&](P weights, u32 k) {
    UNROLL
    for (u32 m = 0; m < M; m++) {
      Wide<T> x = widen(part.lhs_row(args, m)[k * args.lhs.column_stride]);
      UNROLL
      for (u32 j = 0; j < N; j++)
        sums[m][j] = fma(x, weights.wide(j), sums[m][j]);
    }
  };
  stream<IN_FLIGHT>(row, column < args.columns ? args.depth : 0, step, load, take);

  UNROLL
  for (u32 m = 0; m < M; m++) {
    Array<Wide<T>, N> total = reduce_across(sums[m], lanes, Each<Plus>{});
    if (row == 0) {
      UNROLL
      for (u32 j = 0; j < N; j++)
        part.store(args, m, column + j, total[j]);
    }
  }
}
