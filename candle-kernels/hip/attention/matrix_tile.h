// Warp tiles on matrix cores. Their scores become the next product's operand where they lie.

#include "attention/plan.h"

// A head wider than WIDTH is cut among PARTS neighbouring waves, which add up their scores.
template <class P> struct MatrixWarpTile {
  using T = typename P::T;
  using Chain = TileChain<T>;
  // Tiles of rows, and of a step's keys.
  static constexpr u32 DOWN = P::IS_TALL ? 2 : 1;
  static constexpr u32 ACROSS = least(P::KEYS / P::SHARES, MAX_CHAINED_LINES / DOWN) / TILE;
  static constexpr u32 ROWS = DOWN * TILE, WAVES = P::PARTS, OWNED = DOWN * Chain::OWNED;
  static constexpr u32 STEP = ACROSS * TILE, ITEMS = ACROSS * DOWN * TILE_ITEMS;
  static constexpr u32 SLICES = P::WIDTH / TILE;
  using Scores = Array<f32, ITEMS>;

  TileSums<T> outputs[SLICES][DOWN] = {};

  static DEVICE u32 row(u32 owned) {
    return owned / Chain::OWNED * TILE + Chain::held_line(owned % Chain::OWNED);
  }
  static DEVICE constexpr u32 owner(u32 item) {
    return item / TILE_ITEMS % DOWN * Chain::OWNED + Chain::owner(item % TILE_ITEMS);
  }
  static DEVICE u32 lane_key() { return Chain::first_loaded_line(); }
  static DEVICE constexpr u32 key(u32 item) {
    return item / TILE_ITEMS / DOWN * TILE + Chain::lines_after(item % TILE_ITEMS);
  }
  static DEVICE u32 first_dim() { return wave_index() % WAVES * P::WIDTH; }
  static DEVICE bool leads_row() { return first_dim() + lane_key() == 0; }
  template <class F> static DEVICE f32 over_row(f32 value, F combine) {
    return Chain::among_owners(value, combine);
  }

  // The whole block takes part. The keys have been used, so their place serves for the exchange.
  template <class Staged> static DEVICE void join(Scores &scores, Staged &staged, bool active) {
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
    for (u32 i = 0; i < SLICES * DOWN * TILE_ITEMS; i++)
      outputs[i / TILE_ITEMS / DOWN][i / TILE_ITEMS % DOWN][i % TILE_ITEMS] *= factors[owner(i)];
  }
};

template <class P> struct HalfWarpTile : MatrixWarpTile<P> {
  using Base = MatrixWarpTile<P>;
  using Base::ACROSS, Base::DOWN, Base::ITEMS, Base::SLICES;
  using Base::first_dim, Base::key, Base::lane_key, Base::outputs, Base::owner;
  using typename Base::Chain, typename Base::Scores, typename Base::T;
  // Neighbouring lines start one of a lane's reads apart, which spreads them over the banks.
  static constexpr u32 PADDING = least<u32>(sizeof(typename Chain::Held), 16) / sizeof(T);
  static constexpr u32 KEY_PITCH = P::HEAD + PADDING, VALUE_PITCH = P::KEYS + PADDING;

  struct alignas(16) Staged {
    T keys[P::KEYS * KEY_PITCH], values[P::HEAD * VALUE_PITCH];
  };

  Array<Array<typename Chain::Held, DOWN>, SLICES> queries;

  template <u32 RUN>
  static DEVICE void place_keys(Staged &staged, u32 key, u32 dim, const Run<T, RUN> &run) {
    constexpr u32 PARTS = VECTOR_SIZE<T> / PADDING;
    auto parts = bit_cast<Array<Vector<T, PADDING>, RUN * PARTS>>(run);
    UNROLL
    for (u32 i = 0; i < RUN * PARTS; i++)
      parts[i].store(staged.keys + (key + i / PARTS) * KEY_PITCH + dim + i % PARTS * PADDING);
  }

  // Values are transposed, and their dimensions dealt out to the slices in turn. That spreads these
  // stores over the banks, and leaves each lane with neighbouring outputs.
  template <u32 RUN>
  static DEVICE void place_values(Staged &staged, u32 key, u32 dim, const Run<T, RUN> &run) {
    T *first = staged.values + (dim / P::WIDTH * P::WIDTH + dim % P::WIDTH / SLICES) * VALUE_PITCH;
    UNROLL
    for (u32 j = 0; j < VECTOR_SIZE<T>; j++) {
      auto transposed = Vector<T, RUN>::of([&](u32 i) { return run[i][j]; });
      transposed.store(first + (j % SLICES * TILE + j / SLICES) * VALUE_PITCH + key);
    }
  }

  template <class R, class F> DEVICE void load_queries(const R *rows, F read) {
    UNROLL
    for (u32 i = 0; i < SLICES * DOWN; i++)
      queries[i / DOWN][i % DOWN] = Chain::hold([&](auto &vector, u32 owned, u32 depth) {
        read(vector, rows[i % DOWN * Chain::OWNED + owned], first_dim() + i / DOWN * TILE + depth);
      });
    arrive(queries);
  }

  static DEVICE void multiply_add(TileSums<T> (&sums)[DOWN],
                                  const Array<typename Chain::Held, DOWN> &held, const T *lines,
                                  u32 pitch) {
    auto loaded = Chain::load(lines, pitch);
    UNROLL
    for (u32 down = 0; down < DOWN; down++)
      Chain::multiply_add(sums[down], held[down], loaded);
  }

  DEVICE Scores score(u32, const Staged &staged, u32 first_key) const {
    const T *keys = staged.keys + first_key * KEY_PITCH + first_dim();
    TileSums<T> tiles[ACROSS][DOWN] = {};
    UNROLL
    for (u32 slice = 0; slice < SLICES; slice++) {
      UNROLL
      for (u32 i = 0; i < ACROSS; i++)
        multiply_add(tiles[i], queries[slice], keys + (i * KEY_PITCH + slice) * TILE, KEY_PITCH);
    }
    return bit_cast<Scores>(tiles);
  }

  DEVICE void accumulate(const AttentionArgs &args, Scores weights, const Staged &staged,
                         u32 first_key) {
    add_weighted(0, weights, staged, first_key);
    if (args.precise) {
      UNROLL
      for (u32 i = 0; i < ITEMS; i += 2) {
        auto pair = Chain::rounded(weights[i], weights[i + 1]);
        weights[i] -= pair.wide(0);
        weights[i + 1] -= pair.wide(1);
      }
      // Read again: kept from the first time, the values would not fit the registers.
      add_weighted(0, weights, staged, first_key + computed_here(0));
    }
  }

  DEVICE void add_weighted(u32, const Scores &weights, const Staged &staged, u32 first_key) {
    const T *values = staged.values + first_dim() * VALUE_PITCH + first_key;
    UNROLL
    for (u32 i = 0; i < ACROSS; i++) {
      Array<typename Chain::Held, DOWN> held;
      UNROLL
      for (u32 down = 0, item = i * DOWN * TILE_ITEMS; down < DOWN; down++) {
        Array<Vector<T, 2>, TILE_ITEMS / 2> pairs;
        UNROLL
        for (u32 j = 0; j < TILE_ITEMS / 2; j++, item += 2)
          pairs[j] = Chain::rounded(weights[item], weights[item + 1]);
        held[down] = Chain::hold_sums(bit_cast<Vector<T, TILE_ITEMS>>(pairs));
      }
      UNROLL
      for (u32 slice = 0; slice < SLICES; slice++)
        multiply_add(outputs[slice], held, values + (slice * VALUE_PITCH + i) * TILE, VALUE_PITCH);
    }
  }

  // Calls `take(row, dim, quad)` for all the lane's outputs.
  template <class R, class F> DEVICE void for_each_output(const R *rows, F take) const {
    UNROLL
    for (u32 item = 0; item < DOWN * TILE_ITEMS; item++) {
      auto at = [&](u32 slice) { return outputs[slice][item / TILE_ITEMS][item % TILE_ITEMS]; };
      UNROLL
      for (u32 s = 0; s < SLICES; s += 4)
        take(rows[owner(item)], first_dim() + (lane_key() + key(item)) * SLICES + s,
             Quad{at(s), at(s + 1), at(s + 2), at(s + 3)});
    }
  }
};

// For CDNA, whose instruction takes one element from each of the four lanes that hold a line. So a
// vector serves four instructions, whether it lies along the depth or across it.
template <class P> struct FloatWarpTile : MatrixWarpTile<P> {
  using Base = MatrixWarpTile<P>;
  using Base::ACROSS, Base::DOWN, Base::SLICES;
  using Base::first_dim, Base::key, Base::lane_key, Base::outputs;
  using typename Base::Scores, typename Base::T;
  // A lane reads a value's elements for WIDE slices at once.
  static constexpr u32 N = VECTOR_SIZE<T>, WIDE = least(N, SLICES);

  struct alignas(16) Staged {
    T keys[P::KEYS * P::HEAD], values[P::KEYS * P::HEAD];
  };

  Array<Array<DepthVector<T>, DOWN>, SLICES> queries;

  // The widest heads leave no room for padding, so each of eight keys has its vectors in another
  // order.
  static DEVICE u32 swizzled(u32 key, u32 dim) { return dim ^ key % 8 * N; }

  template <u32 RUN>
  static DEVICE void place_keys(Staged &staged, u32 key, u32 dim, const Run<T, RUN> &run) {
    UNROLL
    for (u32 i = 0; i < RUN; i++)
      run[i].store(staged.keys + (key + i) * P::HEAD + swizzled(key + i, dim));
  }

  template <u32 RUN>
  static DEVICE void place_values(Staged &staged, u32 key, u32 dim, const Run<T, RUN> &run) {
    store_run(run, staged.values + key * P::HEAD + dim, P::HEAD);
  }

  template <class R, class F> DEVICE void load_queries(const R *rows, F read) {
    UNROLL
    for (u32 i = 0; i < SLICES * DOWN; i++)
      read(queries[i / DOWN][i % DOWN], rows[i % DOWN], first_dim() + i / DOWN * TILE + lane_key());
    arrive(queries);
  }

  DEVICE Scores score(u32, const Staged &staged, u32 first_key) const {
    u32 line = Base::row(0);
    const T *keys = staged.keys + (first_key + line) * P::HEAD + first_dim();
    TileSums<T> tiles[ACROSS][DOWN] = {};
    UNROLL
    for (u32 slice = 0; slice < SLICES; slice++) {
      u32 dim = slice / 2 * 2 * TILE + swizzled(line, slice % 2 * TILE + lane_key());
      UNROLL
      for (u32 i = 0; i < ACROSS; i++) {
        auto vector = DepthVector<T>::load(keys + i * TILE * P::HEAD + dim);
        UNROLL
        for (u32 down = 0; down < DOWN; down++)
          VectorTile<T>::multiply_add(tiles[i][down], {vector}, {queries[slice][down]});
      }
    }
    return bit_cast<Scores>(tiles);
  }

  DEVICE void accumulate(const AttentionArgs &, const Scores &weights, const Staged &staged,
                         u32 first_key) {
    add_weighted(0, weights, staged, first_key);
  }

  DEVICE void add_weighted(u32, const Scores &weights, const Staged &staged, u32 first_key) {
    const T *values =
        staged.values + (first_key + lane_key()) * P::HEAD + first_dim() + Base::row(0) * WIDE;
    UNROLL
    for (u32 own = 0; own < ACROSS * TILE_ITEMS; own++) {
      u32 item = own / TILE_ITEMS * DOWN * TILE_ITEMS + own % TILE_ITEMS;
      UNROLL
      for (u32 slice = 0; slice < SLICES; slice += WIDE) {
        auto vector = Vector<T, WIDE>::load(values + key(item) * P::HEAD + slice * TILE);
        UNROLL
        for (u32 i = 0; i < WIDE * DOWN; i++)
          Tile<T>::multiply_add(outputs[slice + i / DOWN][i % DOWN], vector[i / DOWN],
                                weights[item + i % DOWN * TILE_ITEMS]);
      }
    }
  }

  template <class R, class F> DEVICE void for_each_output(const R *rows, F take) const {
    UNROLL
    for (u32 both = 0; both < SLICES / WIDE * DOWN; both++) {
      u32 slice = both / DOWN * WIDE, down = both % DOWN;
      auto at = [&](u32 i) { return outputs[slice + i % WIDE][down][i / WIDE]; };
      UNROLL
      for (u32 i = 0; i < WIDE * TILE_ITEMS; i += 4)
        take(rows[down], first_dim() + slice * TILE + lane_key() * WIDE + i,
             Quad{at(i), at(i + 1), at(i + 2), at(i + 3)});
    }
  }
};
