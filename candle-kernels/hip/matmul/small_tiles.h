// The two ways in which the waves of a small GEMM's block multiply their shares of the depth. Each
// takes `line_at(line)` for its GEMM_SMALL_TILE lines of weights, and leaves the waves' sums in
// shared memory.
//
// `Weights` reads and decodes them, as `FloatWeights` shows. A piece of weights has RUNS runs
// of 16.

#include "matmul/wave_gemm.h"
#include "prelude/load_once.h"

// A line of weights: its matrix, and its first unit there.
struct WeightLine {
  Planes planes;
  u32 first_unit;
};

template <class T> struct FloatWeights {
  static constexpr u32 RUNS = 1, N = VECTOR_SIZE<T>, VECTORS = TILE / N;
  using Run = Array<Vector<T, N>, VECTORS>;
  Run held = {};

  static DEVICE u32 piece_of(u32 run) { return run; }
  static DEVICE u32 place_of(u32) { return 0; }

  // Which vector of a row goes with one of a run. SIDE_BY_SIDE pieces take their vectors in turn.
  template <u32 SIDE_BY_SIDE> static DEVICE u32 vector_of(u32 piece, u32, u32 i) {
    return (piece / SIDE_BY_SIDE * VECTORS + i) * SIDE_BY_SIDE + piece % SIDE_BY_SIDE;
  }

  // Past the depth it is zero.
  template <u32 SIDE_BY_SIDE> DEVICE void load(const WeightLine &line, u32 piece, u32 depth) {
    UNROLL
    for (u32 i = 0; i < VECTORS; i++) {
      held[i] = {};
      if (u32 at = vector_of<SIDE_BY_SIDE>(piece, 0, i); at < depth / N)
        held[i] = load_once(typed<Vector<T, N>>(line.planes.starts[0]) + line.first_unit + at);
    }
  }

  DEVICE Run run(const WeightLine &, u32, u32, u32) const { return held; }

  // Past the depth it is zero too, or an infinity there would make the sum NaN.
  static DEVICE Vector<T, N> activations(const LinearArgs &args, u32 row, u32 at) {
    u32 vectors = args.k / N;
    return at < vectors ? typed<Vector<T, N>>(args.src)[row * vectors + at] : Vector<T, N>{};
  }
};

template <u32 ROWS> using WaveSums = f32[BLOCK / WAVE][ROWS][GEMM_SMALL_TILE + 1];

// The slices of both operands, and afterwards the sums. It is the same for all types of weights, so
// that a generated kernel for several has it once.
template <class T, u32 ROWS, u32 PITCH> union alignas(16) SmallShared {
  struct {
    T left[ROWS * PITCH], right[GEMM_SMALL_TILE * PITCH];
  } slices;
  WaveSums<ROWS> sums;

  static DEVICE SmallShared &get() {
    SHARED SmallShared shared;
    return shared;
  }
};

template <class T, u32 ROWS, class Weights> struct SmallTiles {
  static constexpr u32 DOWN = ROWS / TILE, ACROSS = GEMM_SMALL_TILE / TILE, N = VECTOR_SIZE<T>;
  const LinearArgs &args;
  u32 first_row;
  TileSums<T> sums[DOWN][ACROSS] = {};

  // Past the last row that one is read again.
  DEVICE Vector<T, N> activations(u32 row, u32 at) const {
    return Weights::activations(args, least(first_row + row, args.m - 1), at);
  }

  // A tile is transposed if the weights were its left operand.
  template <bool TRANSPOSED> DEVICE void leave_sums(WaveSums<ROWS> &to) const {
    UNROLL
    for (u32 tile = 0; tile < DOWN * ACROSS; tile++) {
      u32 i = tile / ACROSS, j = tile % ACROSS;
      UNROLL
      for (u32 item = 0; item < TILE_ITEMS; item++) {
        u32 row = TRANSPOSED ? Tile<T>::column(item) : Tile<T>::row(item);
        u32 line = TRANSPOSED ? Tile<T>::row(item) : Tile<T>::column(item);
        to[thread_index() / WAVE][i * TILE + row][j * TILE + line] = sums[i][j][item];
      }
    }
    barrier();
  }
};

// With matrix cores for halves, operands go from memory to the lanes that must hold them, and no
// wave waits for another. The order of the depth does not matter if it is the same in both, so a
// lane takes whole pieces of its lines of weights, and the same elements of its rows.
template <class T, u32 ROWS, class Weights> struct DirectTiles : SmallTiles<T, ROWS, Weights> {
  using Base = SmallTiles<T, ROWS, Weights>;
  using Base::ACROSS;
  using Base::args;
  using Base::DOWN;
  using Run = typename Weights::Run;
  static constexpr u32 OWNED = Tile<T>::OWNED_LINES, GROUPS = Tile<T>::DEPTH_GROUPS;
  // A lane has two runs of each line in hand. With more, their activations would spill on RDNA.
  static constexpr u32 RUNS_AT_ONCE = least(Weights::RUNS, 2u), PIECES = 2 / RUNS_AT_ONCE;
  using Shared = SmallShared<T, ROWS, 1>;

  WeightLine lines[ACROSS][OWNED];
  Weights held[PIECES][ACROSS][OWNED];

  static DEVICE u32 piece_of(u32 step, u32 i) {
    return (step * PIECES + i) * GROUPS + Tile<T>::depth_group();
  }

  DEVICE void fetch(u32 step, u32 i) {
    UNROLL
    for (u32 line = 0; line < ACROSS * OWNED; line++)
      held[i][line / OWNED][line % OWNED].template load<GROUPS>(lines[line / OWNED][line % OWNED],
                                                                piece_of(step, i), args.k);
  }

  template <class F>
  DEVICE DirectTiles(const LinearArgs &args, u32 first_row, F line_at) : Base{args, first_row} {
    UNROLL
    for (u32 line = 0; line < ACROSS * OWNED; line++)
      lines[line / OWNED][line % OWNED] =
          line_at(line / OWNED * TILE, Tile<T>::owned_line(line % OWNED));
    UNROLL
    for (u32 i = 0; i < PIECES; i++)
      fetch(thread_index() / WAVE, i);
  }

  // Part `part` of each run, as an operand.
  static DEVICE auto operand(const Array<Run, OWNED> &runs, u32 part) {
    using Part = Vector<T, TILE / GROUPS>;
    Array<Part, OWNED> parts;
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++)
      parts[owned] = bit_cast<Array<Part, GROUPS>>(runs[owned])[part];
    return Tile<T>::operand_of(parts);
  }

  DEVICE void multiply_run(u32 i, u32 piece, u32 r) {
    Array<Run, OWNED> rows[DOWN], weights;
    UNROLL
    for (u32 row = 0; row < DOWN * OWNED; row++) {
      UNROLL
      for (u32 v = 0; v < 2; v++)
        rows[row / OWNED][row % OWNED][v] =
            this->activations(row / OWNED * TILE + Tile<T>::owned_line(row % OWNED),
                              Weights::template vector_of<GROUPS>(piece, r, v));
    }
    UNROLL
    for (u32 j = 0; j < ACROSS; j++) {
      UNROLL
      for (u32 owned = 0; owned < OWNED; owned++)
        weights[owned] = held[i][j][owned].run(lines[j][owned], piece, args.k, r);
      UNROLL
      for (u32 both = 0; both < GROUPS * DOWN; both++)
        Tile<T>::multiply_add(this->sums[both % DOWN][j], operand(weights, both / DOWN),
                              operand(rows[both % DOWN], both / DOWN));
    }
  }

  DEVICE void finish(Shared &shared) {
    constexpr u32 WAVES = BLOCK / WAVE, DEEP = PIECES * GROUPS * Weights::RUNS * TILE;
    ROLLED
    for (u32 step = thread_index() / WAVE; step * DEEP < args.k; step += WAVES) {
      UNROLL
      for (u32 i = 0; i < PIECES; i++) {
        ROLLED
        for (u32 first = 0; first < Weights::RUNS; first += RUNS_AT_ONCE) {
          UNROLL
          for (u32 r = 0; r < RUNS_AT_ONCE; r++)
            multiply_run(i, piece_of(step, i), first + r);
        }
        fetch(step + WAVES, i);
      }
    }
    this->template leave_sums<true>(shared.sums);
  }
};

// Otherwise each slice goes through shared memory, while the next is in flight.
template <class T, u32 ROWS, class Weights> struct StagedTiles : SmallTiles<T, ROWS, Weights> {
  using Base = SmallTiles<T, ROWS, Weights>;
  using Base::args;
  using Base::N;
  static constexpr u32 DEEP = BLOCK / WAVE * SLICE<T>, PITCH = DEEP + N, VECTORS = TILE / N;
  // The runs and the vectors of a line, and how many of each a thread takes.
  static constexpr u32 RUNS = DEEP / TILE, RUNS_EACH = (GEMM_SMALL_TILE * RUNS + BLOCK - 1) / BLOCK;
  static constexpr u32 ACROSS_ROW = DEEP / N, VECTORS_EACH = ROWS * ACROSS_ROW / BLOCK;
  using Shared = SmallShared<T, ROWS, PITCH>;

  WeightLine lines[RUNS_EACH];
  Weights held[RUNS_EACH];
  Vector<T, N> rows[VECTORS_EACH];

  // Where there are more threads than runs, the others do the same again.
  static DEVICE u32 line(u32 i) { return (thread_index() + i * BLOCK) / RUNS % GEMM_SMALL_TILE; }
  static DEVICE u32 row(u32 i) { return (thread_index() + i * BLOCK) / ACROSS_ROW; }
  static DEVICE u32 run_at(u32 k) { return k / TILE + thread_index() % RUNS; }

  DEVICE void fetch(u32 k) {
    UNROLL
    for (u32 i = 0; i < RUNS_EACH; i++)
      held[i].template load<1>(lines[i], Weights::piece_of(run_at(k)), args.k);
    UNROLL
    for (u32 i = 0; i < VECTORS_EACH; i++)
      rows[i] = this->activations(row(i), k / N + thread_index() % ACROSS_ROW);
  }

  template <class F>
  DEVICE StagedTiles(const LinearArgs &args, u32 first_row, F line_at) : Base{args, first_row} {
    UNROLL
    for (u32 i = 0; i < RUNS_EACH; i++)
      lines[i] = line_at(line(i) / TILE * TILE, line(i) % TILE);
    fetch(0);
  }

  DEVICE void place(T *left, T *right, u32 k) const {
    UNROLL
    for (u32 i = 0; i < VECTORS_EACH; i++)
      rows[i].store(left + row(i) * PITCH + thread_index() % ACROSS_ROW * N);
    UNROLL
    for (u32 i = 0; i < RUNS_EACH; i++) {
      u32 at = run_at(k);
      auto run = held[i].run(lines[i], Weights::piece_of(at), args.k, Weights::place_of(at));
      UNROLL
      for (u32 v = 0; v < VECTORS; v++)
        if (thread_index() < GEMM_SMALL_TILE * RUNS)
          run[v].store(right + line(i) * PITCH + run_at(0) * TILE + v * N);
    }
  }

  DEVICE void multiply_slice(const T *rows, const T *columns) {
    UNROLL_BY(2)
    for (u32 k = 0; k < SLICE<T>; k += Tile<T>::DEPTH) {
      typename Tile<T>::Right rights[Base::ACROSS];
      UNROLL
      for (u32 j = 0; j < Base::ACROSS; j++)
        rights[j] = Tile<T>::load_right(columns + j * TILE * PITCH + k, PITCH);
      UNROLL
      for (u32 i = 0; i < Base::DOWN; i++) {
        auto left = Tile<T>::load_left(rows + i * TILE * PITCH + k, PITCH);
        UNROLL
        for (u32 j = 0; j < Base::ACROSS; j++)
          Tile<T>::multiply_add(this->sums[i][j], left, rights[j]);
      }
    }
  }

  DEVICE void finish(Shared &shared) {
    T *left = shared.slices.left, *right = shared.slices.right;
    u32 own = thread_index() / WAVE * SLICE<T>;
    ROLLED
    for (u32 k = 0; k < args.k; k += DEEP) {
      place(left, right, k);
      barrier();
      fetch(k + DEEP);
      multiply_slice(left + own, right + own);
      barrier();
    }
    this->template leave_sums<false>(shared.sums);
  }
};
