// The warp tile in plain arithmetic.
//
// A team of LANES lanes holds HELD rows, and each member takes every few vectors of the head. So
// each element that it reads from shared memory serves HELD multiplications. The members then add
// up their partial scores so that each is left with a few of one row, and trade the weights back.
//
// Each member has the rows and keys in an order of its own, by an XOR with its number. That way,
// what it keeps and what it trades are the same registers in every lane.

#include "attention/plan.h"

template <class P> struct PlainWarpTile {
  using T = typename P::T;
  static constexpr u32 ROWS = P::WAVE_ROWS, WAVES = 1, OWNED = 1;
  static constexpr u32 HELD = least<u32>(4, ROWS *P::HEAD / WAVE / 8), LANES = WAVE * HELD / ROWS;
  static constexpr u32 N = VECTOR_SIZE<T>, VECTORS = P::HEAD / LANES / N;
  // Neighbouring lanes are of different teams: pairs that read the same address are served at once.
  static constexpr u32 STRIDE = LANES < WAVE ? 2 : 1;
  static constexpr u32 STEP = least<u32>(VECTORS * N > 8 ? 8 : 16, P::KEYS / P::SHARES);
  // A row's scores lie in SPREAD members. Any more have copies.
  static constexpr u32 SPREAD = least(LANES / HELD, STEP), ITEMS = STEP / SPREAD;
  // A head such as one of 96 has no elements in the vectors after these.
  static constexpr u32 NEEDED = VECTORS == 4 && P::HEAD <= 256 ? 3 : VECTORS;
  // Vectors that are on their way from shared memory at a time.
  static constexpr u32 READS = 4;
  using Scores = Array<f32, ITEMS>;
  using Products = Array<f32, HELD * STEP>;

  struct alignas(16) Staged {
    T keys[P::KEYS * P::HEAD], values[P::KEYS * P::HEAD];
  };

  Array<Array<DepthVector<T>, VECTORS>, HELD> queries;
  Array<f32, VECTORS * N> outputs[HELD] = {};

  static DEVICE u32 member() { return lane_index() / STRIDE % LANES; }
  static DEVICE u32 row(u32) {
    u32 team = lane_index() / (STRIDE * LANES) * STRIDE + lane_index() % STRIDE;
    return team * HELD + member() % HELD;
  }
  static DEVICE constexpr u32 owner(u32) { return 0; }
  static DEVICE u32 lane_key() { return member() / HELD % SPREAD * ITEMS; }
  static DEVICE constexpr u32 key(u32 item) { return item; }
  static DEVICE bool leads_row() { return member() < HELD; }
  template <class F> static DEVICE f32 over_row(f32 value, F combine) {
    return reduce_in_wave<STRIDE * HELD>(value, STRIDE * HELD * SPREAD, combine);
  }

  static DEVICE u32 dim(u32 vector) { return (vector * LANES + member()) * N; }

  // From the member whose own row is this lane's `held`.
  template <u32 HOLDER = 1, class V> static DEVICE V traded(u32 held, V value) {
    if constexpr (HOLDER < HELD)
      return held == HOLDER ? lane_xor<HOLDER * STRIDE>(value) : traded<HOLDER + 1>(held, value);
    return value;
  }

  template <u32 RUN>
  static DEVICE void place_keys(Staged &staged, u32 key, u32 dim, const Run<T, RUN> &run) {
    store_run(run, staged.keys + key * P::HEAD + dim, P::HEAD);
  }

  template <u32 RUN>
  static DEVICE void place_values(Staged &staged, u32 key, u32 dim, const Run<T, RUN> &run) {
    store_run(run, staged.values + key * P::HEAD + dim, P::HEAD);
  }

  template <class R, class F> DEVICE void load_queries(const R *rows, F read) {
    UNROLL
    for (u32 held = 0; held < HELD; held++) {
      R row = traded(held, rows[0]);
      UNROLL
      for (u32 vector = 0; vector < VECTORS; vector++)
        read(queries[held][vector], row, dim(vector));
    }
    arrive(queries);
  }

  // The lane's part of a step's keys or values, in its own order.
  struct Lines {
    static constexpr u32 LINE_BYTES = P::HEAD * sizeof(T);
    const char *bytes;
    u32 start;

    DEVICE Lines(const T *lines, u32 first)
        : bytes(reinterpret_cast<const char *>(lines)),
          start(computed_here((first + lane_key()) * LINE_BYTES + dim(0) * sizeof(T))) {}

    DEVICE DepthVector<T> read(u32 slot, u32 vector) const {
      const char *line = bytes + (start ^ slot / ITEMS * ITEMS * LINE_BYTES);
      return DepthVector<T>::load(line + slot % ITEMS * LINE_BYTES + vector * LANES * 16);
    }
  };

  // The lanes that trade the products from HALF to 2 * HALF are this far apart.
  template <u32 HALF>
  static constexpr u32 PARTNER = STRIDE *(HALF >= STEP ? HALF / STEP : HALF / ITEMS * HELD);

  template <u32 HALF = HELD *STEP / 2> static DEVICE void reduce_scatter(Products &products) {
    if constexpr (HALF >= ITEMS) {
      UNROLL
      for (u32 i = 0; i < HALF; i++)
        products[i] += lane_xor<PARTNER<HALF>>(products[HALF + i]);
      reduce_scatter<HALF / 2>(products);
    }
  }

  template <u32 HALF = ITEMS> static DEVICE void all_gather(Products &products) {
    if constexpr (HALF < HELD * STEP) {
      UNROLL
      for (u32 i = 0; i < HALF; i++)
        products[HALF + i] = lane_xor<PARTNER<HALF>>(products[i]);
      all_gather<HALF * 2>(products);
    }
  }

  DEVICE Scores score(u32 head_dim, const Staged &staged, u32 first_key) const {
    Products products = {};
    Lines lines(staged.keys, first_key);
    UNROLL
    for (u32 vector = 0; vector < VECTORS; vector++) {
      if (vector >= NEEDED && vector * LANES * N >= head_dim)
        continue;
      UNROLL
      for (u32 slot = 0; slot < STEP; slot++) {
        if (slot % READS == 0)
          keep_order();
        DepthVector<T> elements = lines.read(slot, vector);
        UNROLL
        for (u32 held = 0; held < HELD; held++) {
          f32 &product = products[held * STEP + slot];
          product = dot(queries[held][vector], elements, product);
        }
      }
    }
    reduce_scatter(products);
    Scores scores;
    UNROLL
    for (u32 item = 0; item < ITEMS; item++)
      scores[item] = products[item];
    return reduce_in_wave<STRIDE * HELD * SPREAD>(scores, STRIDE * LANES, Each<Plus>());
  }

  template <class Exchange> static DEVICE void join(Scores &, Exchange &, bool) {}

  DEVICE void rescale(const Array<f32, OWNED> &factors) {
    UNROLL
    for (u32 held = 0; held < HELD; held++) {
      f32 factor = traded(held, factors[0]);
      UNROLL
      for (u32 i = 0; i < VECTORS * N; i++)
        outputs[held][i] *= factor;
    }
  }

  // The weights are not rounded, so this is always precise.
  DEVICE void accumulate(const AttentionArgs &args, const Scores &own, const Staged &staged,
                         u32 first_key) {
    add_weighted(args.head_dim_v, own, staged, first_key);
  }

  DEVICE void add_weighted(u32 head_dim, const Scores &own, const Staged &staged, u32 first_key) {
    Products weights;
    UNROLL
    for (u32 item = 0; item < ITEMS; item++)
      weights[item] = own[item];
    all_gather(weights);
    Lines lines(staged.values, first_key);
    // These come first, or the compiler would put the others' arithmetic off until after the
    // branch.
    if constexpr (NEEDED < VECTORS)
      if (NEEDED * LANES * N < head_dim)
        add_products<NEEDED, VECTORS - NEEDED>(weights, lines);
    add_products<0, NEEDED>(weights, lines);
  }

  template <u32 FIRST, u32 COUNT> DEVICE void add_products(const Products &weights, Lines lines) {
    UNROLL
    for (u32 slot = 0; slot < STEP; slot++) {
      DepthVector<T> values[COUNT];
      if (slot % (READS / COUNT) == 0)
        keep_order();
      UNROLL
      for (u32 vector = 0; vector < COUNT; vector++)
        values[vector] = lines.read(slot, FIRST + vector);
      UNROLL
      for (u32 both = 0; both < HELD * COUNT * N; both++) {
        u32 held = both / (COUNT * N), i = both % (COUNT * N);
        f32 &output = outputs[held][FIRST * N + i];
        output = fma(weights[held * STEP + slot], values[i / N].wide(i % N), output);
      }
    }
  }

  template <class R, class F> DEVICE void for_each_output(const R *rows, F take) const {
    UNROLL
    for (u32 held = 0; held < HELD; held++) {
      R row = traded(held, rows[0]);
      const auto &line = outputs[held];
      UNROLL
      for (u32 i = 0; i < VECTORS * N; i += 4)
        take(row, dim(i / N) + i % N, Quad{line[i], line[i + 1], line[i + 2], line[i + 3]});
    }
  }
};
