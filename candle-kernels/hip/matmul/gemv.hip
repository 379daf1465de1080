// GEMV, and matmuls of up to 8 rows, as in decoding. They are bound by reading `rhs` once.
// The CUDA backend has no counterpart: it calls cuBLAS.

#include "matmul/batch.h"
#include "prelude/dot.h"
#include "prelude/group.h"
#include "prelude/load_once.h"

template <Gemv FORM> constexpr bool VECTORIZED = FORM != Gemv::Strided1 &&FORM != Gemv::Strided8;
template <Gemv FORM>
constexpr u32 ROWS = FORM == Gemv::Vectorized1 || FORM == Gemv::Strided1 ? 1
                     : FORM == Gemv::Vectorized2                         ? 2
                     : FORM == Gemv::Vectorized4                         ? 4
                                                                         : 8;

// The columns of `rhs` are contiguous, as a linear layer's weights are. A run of threads shares
// a few of them, so that each vector of `lhs` is loaded once for several.
template <Gemv FORM, class T> DEVICE void gemv_dot(const MatmulArgs &args, u64 block) {
  constexpr u32 M = ROWS<FORM>, N = VECTORIZED<FORM> ? VECTOR_SIZE<T> : 1, C = GEMV_DOT_COLUMNS;
  using P = Vector<T, N>;
  MatmulTile<T> part(args, block, M);
  u32 lanes = 1 << args.lanes_shift, lane = thread_index() & (lanes - 1);
  u64 column = (global_thread(part.column_tile) >> args.lanes_shift) * C;
  u64 lhs_step = VECTORIZED<FORM> ? 1 : args.lhs.column_stride;
  u64 rhs_step = VECTORIZED<FORM> ? 1 : args.rhs.row_stride;
  const T *columns[C];
  UNROLL
  for (u32 c = 0; c < C; c++)
    columns[c] = part.rhs + least(column + c, args.n - 1) * args.rhs.column_stride;

  Array<Wide<T>, M *C> sums = {};
  u32 depth = column < args.n ? args.k : 0;
  ROLLED
  for (u32 k = lane * N; k < depth; k += lanes * N) {
    P weights[C];
    UNROLL
    for (u32 c = 0; c < C; c++)
      weights[c] = vector_once<P>(columns[c] + k * rhs_step);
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
template <Gemv FORM, class T> DEVICE void gemv_axpy(const MatmulArgs &args, u64 block) {
  constexpr u32 M = ROWS<FORM>, N = VECTORIZED<FORM> ? least(VECTOR_SIZE<T>, GEMV_AXPY_COLUMNS) : 1;
  constexpr u32 IN_FLIGHT = M <= 2 ? 8 : 4;
  using P = Vector<T, N>;
  MatmulTile<T> part(args, block, M);
  u32 lanes = 1 << args.lanes_shift, row = thread_index() >> args.lanes_shift;
  u32 step = BLOCK >> args.lanes_shift;
  u64 column = (part.column_tile * lanes + (thread_index() & (lanes - 1))) * N;
  const T *rhs = part.rhs + column * args.rhs.column_stride;

  Array<Wide<T>, N> sums[M] = {};
  auto load = [&](u32 k) { return vector_once<P>(rhs + k * args.rhs.row_stride); };
  auto take = [&](P weights, u32 k) {
    UNROLL
    for (u32 m = 0; m < M; m++) {
      Wide<T> x = widen(part.lhs_row(args, m)[k * args.lhs.column_stride]);
      UNROLL
      for (u32 j = 0; j < N; j++)
        sums[m][j] = fma(x, weights.wide(j), sums[m][j]);
    }
  };
  stream<IN_FLIGHT>(row, column < args.n ? args.k : 0, step, load, take);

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
