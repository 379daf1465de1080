// One block's part of a GEMM, through shared memory.
//
// An operand is a stager: `fetch(k)` loads the next slice of the depth into registers, and
// `place(tile)` puts it in shared memory. So one slice is in flight while another is multiplied.

#include "prelude/tile.h"

template <class T> constexpr u32 SLICE = 64 / sizeof(T);
// The padding spreads the starts of neighbouring lines over the banks.
template <class T> constexpr u32 SLICE_PITCH = SLICE<T> + VECTOR_SIZE<T>;

// Adds the product of a slice of a wave's rows and columns to its sums.
template <class T, u32 DOWN, u32 ACROSS>
DEVICE void multiply_slice(TileSums<T> (&sums)[DOWN][ACROSS], const T *rows, const T *columns,
                           u32 pitch) {
  UNROLL_BY(2)
  for (u32 k = 0; k < SLICE<T>; k += Tile<T>::DEPTH) {
    typename Tile<T>::Right rights[ACROSS];
    UNROLL
    for (u32 j = 0; j < ACROSS; j++)
      rights[j] = Tile<T>::load_right(columns + j * TILE * pitch + k, pitch);
    UNROLL
    for (u32 i = 0; i < DOWN; i++) {
      auto left = Tile<T>::load_left(rows + i * TILE * pitch + k, pitch);
      UNROLL
      for (u32 j = 0; j < ACROSS; j++)
        Tile<T>::multiply_add(sums[i][j], left, rights[j]);
    }
  }
}

template <class T, u32 ROWS, u32 COLUMNS> struct BlockGemm {
  static constexpr u32 WAVES = BLOCK / WAVE, WAVES_DOWN = ROWS >= COLUMNS ? 2 : 1;
  static constexpr u32 WAVES_ACROSS = WAVES / WAVES_DOWN;
  static constexpr u32 DOWN = ROWS / TILE / WAVES_DOWN, ACROSS = COLUMNS / TILE / WAVES_ACROSS;
  static constexpr u32 PITCH = SLICE_PITCH<T>;

  struct alignas(16) Slices {
    T left[ROWS * PITCH], right[COLUMNS * PITCH];
  };

  TileSums<T> sums[DOWN][ACROSS] = {};

  static DEVICE u32 first_row() { return thread_index() / WAVE / WAVES_ACROSS * DOWN * TILE; }
  static DEVICE u32 first_column() { return thread_index() / WAVE % WAVES_ACROSS * ACROSS * TILE; }

  template <class Left, class Right> DEVICE void run(Left left, Right right, u32 depth) {
    // A second buffer saves a barrier, but is not worth the room of a second block.
    constexpr u32 BUFFERS = 4 * sizeof(Slices) < UNIT_SHARED_BYTES ? 2 : 1;
    SHARED Slices slices[BUFFERS];
    left.fetch(0);
    right.fetch(0);
    ROLLED
    for (u32 k = 0, turn = 0; k < depth; k += SLICE<T>, turn ^= BUFFERS - 1) {
      if (BUFFERS == 1)
        barrier();
      left.place(slices[turn].left);
      right.place(slices[turn].right);
      barrier();
      if (k + SLICE<T> < depth) {
        left.fetch(k + SLICE<T>);
        right.fetch(k + SLICE<T>);
      }
      multiply_slice<T>(sums, slices[turn].left + first_row() * PITCH,
                        slices[turn].right + first_column() * PITCH, PITCH);
    }
  }

  // Calls `start(row)` for each of the thread's rows below `rows`, and gives what that returns
  // each column below `columns` with its sum.
  template <class F> DEVICE void for_each(u32 rows, u32 columns, F start) const {
    UNROLL
    for (u32 i = 0; i < DOWN; i++) {
      UNROLL
      for (u32 item = 0; item < TILE_ITEMS; item++) {
        u32 row = first_row() + i * TILE + Tile<T>::row(item);
        if (row >= rows)
          continue;
        auto store = start(row);
        UNROLL
        for (u32 j = 0; j < ACROSS; j++)
          if (u32 column = first_column() + j * TILE + Tile<T>::column(item); column < columns)
            store(column, sums[i][j][item]);
      }
    }
  }
};

// Stages LINES rows or columns, a vector of the depth at a time. `start(line)` is a line's first
// element. If ALIGNED, lines are contiguous and made of whole, aligned vectors.
template <class T, u32 LINES, bool ALIGNED> struct LineStager {
  static constexpr u32 N = VECTOR_SIZE<T>, PER_LINE = SLICE<T> / N, STEP = BLOCK / PER_LINE;
  static constexpr u32 COUNT = (LINES + STEP - 1) / STEP;
  const T *lines[COUNT];
  u64 depth_stride;
  u32 depth;
  Vector<T, N> held[COUNT] = {};

  static DEVICE u32 line(u32 i) { return thread_index() / PER_LINE + i * STEP; }
  static DEVICE u32 offset() { return thread_index() % PER_LINE * N; }

  template <class F>
  DEVICE LineStager(F start, u64 depth_stride, u32 depth)
      : depth_stride(depth_stride), depth(depth) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      lines[i] = start(line(i));
  }

  DEVICE void fetch(u32 k) {
    k += offset();
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      if constexpr (ALIGNED)
        held[i] = k < depth ? Vector<T, N>::load(lines[i] + k) : Vector<T, N>{};
      else
        held[i] = Vector<T, N>::of([&](u32 j) {
          Bits<T> bits = bit_cast<Bits<T>>(lines[i][least(k + j, depth - 1) * depth_stride]);
          return bit_cast<T>(Bits<T>(k + j < depth ? bits : 0));
        });
    }
  }

  DEVICE void place(T *slice) const {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      if (LINES >= STEP || line(i) < LINES)
        held[i].store(slice + line(i) * SLICE_PITCH<T> + offset());
  }
};

// Stages lines that lie side by side in memory, transposing squares of 8 bytes a side in registers.
template <class T, u32 LINES> struct TransposingStager {
  static constexpr u32 N = 8 / sizeof(T), PER_LINE = SLICE<T> / N, STEP = BLOCK / PER_LINE * N;
  static constexpr u32 COUNT = LINES / STEP;
  // Neighbouring threads along the depth. More suit the banks, and fewer the cache lines.
  static constexpr u32 ALONG = 4;
  const T *lines[COUNT];
  u64 depth_stride;
  u32 depth;
  Vector<T, N> held[COUNT][N];

  static DEVICE u32 line(u32 i) { return thread_index() / ALONG % (STEP / N) * N + i * STEP; }
  static DEVICE u32 offset() {
    return (thread_index() / (ALONG * STEP / N) * ALONG + thread_index() % ALONG) * N;
  }

  // There are `count` lines, a multiple of N. Past them the last are read again.
  DEVICE TransposingStager(const T *first, u32 count, u64 depth_stride, u32 depth)
      : depth_stride(depth_stride), depth(depth) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      lines[i] = first + least(line(i), count - N) + offset() * depth_stride;
  }

  DEVICE void fetch(u32 k) {
    auto fetch_if = [&](auto exists) {
      UNROLL
      for (u32 i = 0; i < COUNT * N; i++) {
        const T *from = lines[i / N] + (k + i % N) * depth_stride;
        held[i / N][i % N] = exists(i % N) ? Vector<T, N>::load(from) : Vector<T, N>{};
      }
    };
    if (k + SLICE<T> <= depth)
      fetch_if([](u32) { return true; });
    else
      fetch_if([&](u32 j) { return k + offset() + j < depth; });
  }

  DEVICE void place(T *slice) const {
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      UNROLL
      for (u32 j = 0; j < N; j++)
        Vector<T, N>::of([&](u32 k) {
          return held[i][k][j];
        }).store(slice + (line(i) + j) * SLICE_PITCH<T> + offset());
    }
  }
};
