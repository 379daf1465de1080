// The ways in which a matrix of floats goes to shared memory, for `BlockGemm`.

#include "matmul/block_gemm.h"

template <class P> DEVICE P zero_unless(bool is_wanted, P vector) {
  // A choice between vectors would become a branch.
  i32 mask = computed_here(-u32(is_wanted));
  UNROLL
  for (auto &word : vector.words)
    word &= mask;
  return vector;
}

// How a block's threads share a slice of LINES lines, when each takes whole vectors.
template <u32 LINES> struct LineShares {
  static constexpr u32 STEP = BLOCK / SLICE_VECTORS, COUNT = (LINES + STEP - 1) / STEP;

  static DEVICE u32 line(u32 i) {
    return least(thread_index() / SLICE_VECTORS + i * STEP, LINES - 1);
  }
  static DEVICE u32 vector() { return thread_index() % SLICE_VECTORS; }

  template <class T, class F> static DEVICE void place_each(Slice<T, LINES> &to, F own) {
    u32 first = thread_index() / SLICE_VECTORS;
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      if (DepthVector<T> value = own(i); LINES % STEP == 0 || first + i * STEP < LINES)
        to.at(first, vector(), i * STEP) = value;
  }
};

// Stages lines that an earlier launch has laid out in whole slices, `slice_stride` vectors apart.
// `start(line)` is a line's first vector. Past the depth it is not zero.
template <class T, u32 LINES> struct SliceStager : LineShares<LINES> {
  using Shares = LineShares<LINES>;
  static constexpr u32 PERIOD = 1;
  const DepthVector<T> *lines[Shares::COUNT];
  u64 slice_stride;
  u32 last_slice;
  DepthVector<T> held[Shares::COUNT];

  template <class F>
  DEVICE SliceStager(F start, u64 slice_stride, u32 slices)
      : slice_stride(slice_stride), last_slice(slices - 1) {
    UNROLL
    for (u32 i = 0; i < Shares::COUNT; i++)
      lines[i] = start(Shares::line(i)) + Shares::vector();
  }

  DEVICE void fetch(u32 slice) {
    UNROLL
    for (u32 i = 0; i < Shares::COUNT; i++)
      held[i] = lines[i][least(slice, last_slice) * slice_stride];
  }

  DEVICE void place(Slice<T, LINES> &to, u32, u32) const {
    Shares::place_each(to, [&](u32 i) { return held[i]; });
  }
};

// Stages LINES rows or columns, a vector of the depth at a time. `start(line)` is a line's first
// element. If ALIGNED, lines are contiguous and made of whole, aligned vectors, and two slices are
// fetched together, as they fill a cache line.
template <class T, u32 LINES, bool ALIGNED> struct LineStager : LineShares<LINES> {
  using Shares = LineShares<LINES>;
  static constexpr u32 PERIOD = ALIGNED ? 2 : 1, N = VECTOR_SIZE<T>, COUNT = Shares::COUNT;
  const T *lines[COUNT];
  u64 depth_stride;
  u32 depth;
  // Packing single elements would wait for them.
  Choose<ALIGNED, DepthVector<T>, Array<Bits<T>, N>> held[PERIOD][COUNT];

  static DEVICE u32 offset(u32 slice) { return slice * SLICE<T> + Shares::vector() * N; }

  template <class F>
  DEVICE LineStager(F start, u64 depth_stride, u32 depth)
      : depth_stride(depth_stride), depth(depth) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      lines[i] = start(Shares::line(i));
  }

  DEVICE void load(u32 slice, u32 part, u32 i) {
    u32 k = offset(slice + part);
    if constexpr (ALIGNED) {
      held[part][i] = DepthVector<T>::load(lines[i] + least(k, depth - N));
    } else {
      UNROLL
      for (u32 j = 0; j < N; j++)
        held[part][i][j] = bit_cast<Bits<T>>(lines[i][least(k + j, depth - 1) * depth_stride]);
    }
  }

  DEVICE void fetch(u32 slice) {
    UNROLL
    for (u32 both = 0; both < COUNT * PERIOD; both++)
      load(slice, both % PERIOD, both / PERIOD);
  }

  // One of the two slices of a fetch.
  DEVICE void fetch_part(u32 slice, u32 part) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      load(slice, part, i);
  }

  DEVICE void place(Slice<T, LINES> &to, u32 slice, u32 held_at) const {
    Shares::place_each(to, [&](u32 i) {
      if constexpr (ALIGNED)
        return zero_unless(offset(slice) < depth, held[held_at][i]);
      else
        return DepthVector<T>::of([&](u32 j) {
          return bit_cast<T>(Bits<T>(offset(slice) + j < depth ? held[0][i][j] : 0));
        });
    });
  }
};

// Stages lines that lie side by side in memory, transposing squares of 8 bytes a side in registers.
template <class T, u32 LINES> struct TransposingStager {
  static constexpr u32 PERIOD = 1, N = 8 / sizeof(T), STEP = BLOCK / (SLICE<T> / N) * N;
  static constexpr u32 COUNT = (LINES + STEP - 1) / STEP, SPAN = least(STEP, LINES);
  // Neighbouring threads along the depth. More suit the banks, and fewer the cache lines.
  static constexpr u32 ALONG = 4;
  const T *lines[COUNT];
  u64 depth_stride;
  u32 depth;
  Vector<T, N> held[COUNT][N];

  static DEVICE u32 line(u32 i) { return thread_index() / ALONG % (SPAN / N) * N + i * STEP; }
  static DEVICE u32 offset() {
    return (thread_index() / (ALONG * SPAN / N) * ALONG + thread_index() % ALONG) * N;
  }

  // `start(line)` is the first element of that line, which those of the next few follow.
  template <class F>
  DEVICE TransposingStager(F start, u64 depth_stride, u32 depth)
      : depth_stride(depth_stride), depth(depth) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      lines[i] = start(line(i));
  }

  DEVICE void fetch(u32 slice) {
    UNROLL
    for (u32 i = 0; i < COUNT * N; i++) {
      u32 k = least(slice * SLICE<T> + offset() + i % N, depth - 1);
      held[i / N][i % N] = Vector<T, N>::load(lines[i / N] + k * depth_stride);
    }
  }

  DEVICE void place(Slice<T, LINES> &to, u32 slice, u32) const {
    // There may be more threads than squares.
    if (LINES < STEP && offset() >= SLICE<T>)
      return;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      Vector<T, N> square[N];
      UNROLL
      for (u32 k = 0; k < N; k++)
        square[k] = zero_unless(slice * SLICE<T> + offset() + k < depth, held[i][k]);
      UNROLL
      for (u32 j = 0; j < N; j++) {
        T *vector = reinterpret_cast<T *>(&to.at(line(0) + j, offset() / VECTOR_SIZE<T>, i * STEP));
        Vector<T, N>::of([&](u32 k) {
          return square[k][j];
        }).store(vector + offset() % VECTOR_SIZE<T>);
      }
    }
  }
};
