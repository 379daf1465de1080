// A warp tile is the queries of one wave, with their outputs, both in registers. There are two
// kinds with one interface: on matrix cores, and in plain arithmetic.
//
// A warp tile takes STEP keys at a time. Each lane gets ITEMS of their scores: `owner(item)` says
// for which of the lane's OWNED rows, and `lane_key() + key(item)` for which key.

#include "prelude/tile_chain.h"

// How a block divides its work. With FEW rows, waves take different keys instead.
// Without ANY_MASKS there is one at most, of bytes or floats with a plain stride along the keys.
template <class Element, u32 HEAD_SIZE, bool FEW, bool WITH_ANY_MASKS = false> struct Plan {
  static constexpr bool ANY_MASKS = WITH_ANY_MASKS;
  using T = Element;
  static constexpr u32 HEAD = HEAD_SIZE;
  // A wave has the registers for 16 rows of WIDTH.
  static constexpr u32 WIDTH = least(HEAD, MAX_HEAD_DIM_PER_WAVE), PARTS = HEAD / WIDTH;
  static constexpr u32 SHARES = FEW ? SPLIT_KV_WAVES / PARTS : 1;
  static constexpr u32 ROWS = BLOCK / WAVE * TILE / PARTS / SHARES;
  // In shared memory at a time. Many rows need a second block on the unit, to keep it busy.
  static constexpr u32 KEY_BYTES = FEW || HEAD > 256 ? 16384 : UNIT_SHARED_BYTES / 8;
  static constexpr u32 KEYS = least<u32>(64, KEY_BYTES / (HEAD * sizeof(T)));
};

using Quad = Array<f32, 4>;

// A head wider than WIDTH is cut among PARTS neighbouring waves, which add up their scores.
template <class P> struct MatrixWarpTile {
  using T = typename P::T;
  using Chain = TileChain<T>;
  static constexpr u32 ROWS = TILE, WAVES = P::PARTS, OWNED = Chain::OWNED;
  static constexpr u32 STEP = least(P::KEYS / P::SHARES, MAX_CHAINED_LINES);
  static constexpr u32 ITEMS = STEP / TILE * TILE_ITEMS;
  static constexpr u32 SLICES = P::WIDTH / TILE;
  // The padding spreads the starts of neighbouring lines over the banks.
  static constexpr u32 KEY_PITCH = P::HEAD + VECTOR_SIZE<T>, VALUE_PITCH = P::KEYS + VECTOR_SIZE<T>;
  using Scores = Array<f32, ITEMS>;

  struct alignas(16) Staged {
    T keys[P::KEYS * KEY_PITCH], values[P::HEAD * VALUE_PITCH];
  };

  typename Chain::Held queries[SLICES];
  TileSums<T> outputs[SLICES] = {};

  static DEVICE u32 row(u32 owned) { return Chain::held_line(owned); }
  static DEVICE constexpr u32 owner(u32 item) { return Chain::owner(item % TILE_ITEMS); }
  static DEVICE u32 lane_key() { return Chain::first_loaded_line(); }
  static DEVICE constexpr u32 key(u32 item) {
    return item / TILE_ITEMS * TILE + Chain::lines_after(item % TILE_ITEMS);
  }
  static DEVICE u32 first_dim() { return wave_index() % WAVES * P::WIDTH; }
  static DEVICE bool leads_row() { return first_dim() + lane_key() == 0; }
  template <class F> static DEVICE f32 over_row(f32 value, F combine) {
    return Chain::among_owners(value, combine);
  }

  // Values are transposed, and their dimensions dealt out to the slices in turn. That spreads these
  // stores over the banks, and leaves each lane with neighbouring outputs.
  template <class Vectors>
  static DEVICE void place_values(Staged &staged, u32 key, u32 dim, const Vectors &run) {
    constexpr u32 RUN = sizeof(Vectors) / sizeof(run[0]);
    T *first = staged.values + (dim / P::WIDTH * P::WIDTH + dim % P::WIDTH / SLICES) * VALUE_PITCH;
    UNROLL
    for (u32 j = 0; j < VECTOR_SIZE<T>; j++) {
      auto transposed = Vector<T, RUN>::of([&](u32 i) { return run[i][j]; });
      transposed.store(first + (j % SLICES * TILE + j / SLICES) * VALUE_PITCH + key);
    }
  }

  template <class F> DEVICE void load_queries(F read) {
    UNROLL
    for (u32 slice = 0; slice < SLICES; slice++)
      queries[slice] = Chain::hold([&](auto &vector, u32 owned, u32 depth) {
        read(vector, owned, first_dim() + slice * TILE + depth);
      });
  }

  DEVICE Scores score(const Staged &staged, u32 first_key) const {
    const T *keys = staged.keys + first_key * KEY_PITCH + first_dim();
    Array<TileSums<T>, STEP / TILE> tiles = {};
    UNROLL
    for (u32 slice = 0; slice < SLICES; slice++) {
      UNROLL
      for (u32 i = 0; i < STEP / TILE; i++)
        Chain::multiply_add(tiles[i], queries[slice], keys + (i * KEY_PITCH + slice) * TILE,
                            KEY_PITCH);
    }
    return bit_cast<Scores>(tiles);
  }

  // The whole block takes part. The keys have been used, so their place serves for the exchange.
  static DEVICE void join(Scores &scores, Staged &staged, bool active) {
    if constexpr (WAVES > 1) {
      static_assert(STEP * P::SHARES == P::KEYS);
      static_assert(sizeof(Scores) * BLOCK <= sizeof(staged.keys));
      using Four = Vector<f32, 4>;
      Four *exchange = reinterpret_cast<Four *>(staged.keys);
      barrier();
      if (active) {
        UNROLL
        for (u32 i = 0; i < ITEMS / 4; i++)
          exchange[i * BLOCK + thread_index()] = Four::of([&](u32 j) { return scores[4 * i + j]; });
      }
      barrier();
      if (active) {
        exchange += wave_index() / WAVES * WAVES * WAVE + lane_index();
        scores = {};
        UNROLL
        for (u32 wave = 0; wave < WAVES; wave++) {
          UNROLL
          for (u32 i = 0; i < ITEMS; i++)
            scores[i] += exchange[i / 4 * BLOCK + wave * WAVE][i % 4];
        }
      }
    }
  }

  DEVICE void rescale(const Array<f32, OWNED> &factors) {
    UNROLL
    for (u32 i = 0; i < SLICES * TILE_ITEMS; i++)
      outputs[i / TILE_ITEMS][i % TILE_ITEMS] *= factors[owner(i)];
  }

  DEVICE void accumulate(Scores weights, const Staged &staged, u32 first_key, bool precise) {
    const T *values = staged.values + first_dim() * VALUE_PITCH + first_key;
    add_products(weights, values);
    if (precise) {
      UNROLL
      for (u32 i = 0; i < ITEMS; i += 2) {
        auto pair = Chain::rounded(weights[i], weights[i + 1]);
        weights[i] -= pair.wide(0);
        weights[i + 1] -= pair.wide(1);
      }
      // Read again: kept from the first time, the values would not fit the registers.
      add_products(weights, values + computed_here(0));
    }
  }

  DEVICE void add_products(const Scores &weights, const T *values) {
    UNROLL
    for (u32 i = 0; i < STEP / TILE; i++) {
      Array<Vector<T, 2>, TILE_ITEMS / 2> pairs;
      UNROLL
      for (u32 j = 0, item = i * TILE_ITEMS; j < TILE_ITEMS / 2; j++, item += 2)
        pairs[j] = Chain::rounded(weights[item], weights[item + 1]);
      auto held = Chain::hold_sums(bit_cast<Vector<T, TILE_ITEMS>>(pairs));
      UNROLL
      for (u32 slice = 0; slice < SLICES; slice++)
        Chain::multiply_add(outputs[slice], held, values + (slice * VALUE_PITCH + i) * TILE,
                            VALUE_PITCH);
    }
  }

  // Calls `take(owned, dim, quad)` for all the lane's outputs.
  template <class F> DEVICE void for_each_output(F take) const {
    UNROLL
    for (u32 item = 0; item < TILE_ITEMS; item++) {
      UNROLL
      for (u32 s = 0; s < SLICES; s += 4)
        take(owner(item), first_dim() + (lane_key() + key(item)) * SLICES + s,
             Quad{outputs[s][item], outputs[s + 1][item], outputs[s + 2][item],
                  outputs[s + 3][item]});
    }
  }
};

// LANES neighbouring lanes share two rows, and each takes every few vectors of the head.
template <class P> struct PlainWarpTile {
  using T = typename P::T;
  static constexpr u32 ROWS = TILE / P::PARTS, WAVES = 1, OWNED = 2, LANES = WAVE * OWNED / ROWS;
  static constexpr u32 STEP = 4, ITEMS = STEP * OWNED;
  static constexpr u32 N = VECTOR_SIZE<T>, VECTORS = P::HEAD / LANES / N;
  static constexpr u32 KEY_PITCH = P::HEAD;
  using Scores = Array<f32, ITEMS>;

  struct alignas(16) Staged {
    T keys[P::KEYS * P::HEAD], values[P::KEYS * P::HEAD];
  };

  Vector<T, N> queries[OWNED][VECTORS];
  f32 outputs[OWNED][VECTORS * N] = {};

  static DEVICE u32 row(u32 owned) { return lane_index() / LANES * OWNED + owned; }
  static DEVICE constexpr u32 owner(u32 item) { return item % OWNED; }
  static DEVICE u32 lane_key() { return 0; }
  static DEVICE constexpr u32 key(u32 item) { return item / OWNED; }
  static DEVICE u32 dim(u32 vector) { return (vector * LANES + lane_index() % LANES) * N; }
  static DEVICE bool leads_row() { return dim(0) == 0; }
  // Every lane has all the scores of its rows.
  template <class F> static DEVICE f32 over_row(f32 value, F) { return value; }

  template <class Vectors>
  static DEVICE void place_values(Staged &staged, u32 key, u32 dim, const Vectors &run) {
    UNROLL
    for (u32 i = 0; i < sizeof(Vectors) / sizeof(run[0]); i++)
      run[i].store(staged.values + (key + i) * P::HEAD + dim);
  }

  template <class F> DEVICE void load_queries(F read) {
    UNROLL
    for (u32 i = 0; i < OWNED * VECTORS; i++)
      read(queries[i / VECTORS][i % VECTORS], i / VECTORS, dim(i % VECTORS));
  }

  DEVICE Scores score(const Staged &staged, u32 first_key) const {
    Scores scores = {};
    UNROLL
    for (u32 p = 0; p < VECTORS; p++) {
      UNROLL
      for (u32 item = 0; item < ITEMS; item++) {
        auto vector = Vector<T, N>::load(staged.keys + (first_key + key(item)) * P::HEAD + dim(p));
        scores[item] = dot(queries[owner(item)][p], vector, scores[item]);
      }
    }
    return reduce_in_wave(scores, LANES, Each<Plus>());
  }

  static DEVICE void join(Scores &, Staged &, bool) {}

  DEVICE void rescale(const Array<f32, OWNED> &factors) {
    UNROLL
    for (u32 i = 0; i < OWNED * VECTORS * N; i++)
      outputs[i % OWNED][i / OWNED] *= factors[i % OWNED];
  }

  // The weights are not rounded, so this is always precise.
  DEVICE void accumulate(const Scores &weights, const Staged &staged, u32 first_key, bool) {
    UNROLL
    for (u32 item = 0; item < ITEMS; item++) {
      UNROLL
      for (u32 p = 0; p < VECTORS; p++) {
        auto vector =
            Vector<T, N>::load(staged.values + (first_key + key(item)) * P::HEAD + dim(p));
        UNROLL
        for (u32 j = 0; j < N; j++) {
          f32 &output = outputs[owner(item)][p * N + j];
          output = fma(weights[item], vector.wide(j), output);
        }
      }
    }
  }

  template <class F> DEVICE void for_each_output(F take) const {
    UNROLL
    for (u32 owned = 0; owned < OWNED; owned++) {
      const f32 *line = outputs[owned];
      UNROLL
      for (u32 i = 0; i < VECTORS * N; i += 4)
        take(owned, dim(i / N) + i % N, Quad{line[i], line[i + 1], line[i + 2], line[i + 3]});
    }
  }
};

template <class P>
using WarpTileOf = Choose<has_tile_chain<typename P::T>, MatrixWarpTile<P>, PlainWarpTile<P>>;
