// Brings the keys and values of a span to shared memory, through registers, so that one tile is
// in flight while another is used. Whatever lies outside the span or the head is zero.

#include "attention/sequence.h"

template <class P> struct StagerShares {
  using T = typename P::T;
  static constexpr u32 N = VECTOR_SIZE<T>, VECTORS = P::KEYS * P::HEAD / N / BLOCK;
  // A run lies in one page.
  static constexpr u32 RUN = least(VECTORS, PAGE_SIZE_MULTIPLE), RUNS = P::KEYS / RUN;
  static constexpr u32 COLUMNS = VECTORS / RUN, COLUMN_PITCH = P::HEAD / COLUMNS;

  // A thread takes COLUMNS vectors of RUN neighbouring keys, and eight threads 128 bytes of each.
  static DEVICE u32 first() { return thread_index() / 8 % RUNS * RUN; }
  static DEVICE u32 dim(u32 column) {
    return (thread_index() / 8 / RUNS * 8 + thread_index() % 8) * N + column * COLUMN_PITCH;
  }
};

template <class P, class WarpTile> struct KeyStager : StagerShares<P> {
  using T = typename P::T;
  using Shares = StagerShares<P>;
  using Shares::COLUMN_PITCH, Shares::COLUMNS, Shares::N, Shares::RUN, Shares::dim, Shares::first;

  const AttentionArgs &args;
  const Sequence &sequence;
  u32 head;
  Span span;
  u32 outer = sequence.outer;
  // With it, `outer` stays that page, and nothing more is read.
  bool has_bad_page = false;
  Run<T, RUN> keys[COLUMNS] = {}, values[COLUMNS] = {};

  DEVICE void find_page(i32 tile) {
    u32 key = tile + first();
    if (args.block_table && span.overlaps(key, RUN) & !has_bad_page) {
      const AttentionArgs &paged = read_here(args);
      divmod(key, paged.page_size);
      outer = typed<u32>(paged.block_table)[u64(sequence.index) * paged.block_table_stride + key];
    }
  }

  // The tile's page has been found. This finds the next one's.
  DEVICE void fetch(i32 tile) {
    u32 key = computed_here(tile + first()), position = sequence.first_key + key;
    bool wanted = span.overlaps(key, RUN);
    if (args.block_table) {
      u32 page = key;
      position = divmod(page, read_here(args).page_size);
      if (wanted && outer >= args.page_count)
        has_bad_page = true;
      wanted &= !has_bad_page;
    }
    auto load = [&](auto &runs, const Heads &heads, u32 size) {
      const T *from = at<T>(heads, outer, head, position) + dim(0);
      UNROLL
      for (u32 i = 0; i < RUN; i++, from += heads.strides[2]) {
        UNROLL
        for (u32 column = 0; column < COLUMNS; column++) {
          runs[column][i] = {};
          if (wanted & (dim(column) < size) & span.covers(key + i, 1))
            runs[column][i] = Vector<T, N>::load(from + column * COLUMN_PITCH);
        }
      }
    };
    load(keys, args.keys, args.head_dim);
    load(values, args.values, args.head_dim_v);
    find_page(tile + P::KEYS);
  }

  // Not in the loop, whose prefetch its stores would wait for.
  DEVICE void report_bad_page() const {
    if (has_bad_page)
      report(args, FAULT_BLOCK_TABLE, outer, args.page_count);
  }

  DEVICE void place(typename WarpTile::Staged &staged) const {
    UNROLL
    for (u32 column = 0; column < COLUMNS; column++) {
      WarpTile::place_keys(staged, first(), dim(column), keys[column]);
      WarpTile::place_values(staged, first(), dim(column), values[column]);
    }
  }
};
