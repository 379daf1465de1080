// Stable argsort of rows of any length. CUDA counterpart: sort.cu.
// A block sorts a tile with a bitonic network; longer rows then take passes that merge runs.

#include "prelude/index.h"

// Entries order by key and then by position, so no two of a row are equal and the sort is stable.
template <bool LONG> struct Entry;

template <> struct Entry<false> {
  using Key = u32;
  u64 both;
  static DEVICE Entry of(u32 key, u32 position) { return {u64(key) << 32 | position}; }
  DEVICE u32 position() const { return u32(both); }
  DEVICE bool operator<(Entry other) const { return both < other.both; }
  DEVICE Entry unless(bool swap, Entry other) const { return {swap ? +other.both : +both}; }
};

template <> struct Entry<true> {
  using Key = u64;
  u64 key, at;
  static DEVICE Entry of(u64 key, u32 position) { return {key, position}; }
  DEVICE u32 position() const { return u32(at); }
  DEVICE bool operator<(Entry other) const {
    return key < other.key || (key == other.key && at < other.at);
  }
  // By field: a choice between whole structs would keep them in scratch memory.
  DEVICE Entry unless(bool swap, Entry other) const {
    return {swap ? +other.key : +key, swap ? +other.at : +at};
  }
};

template <class T> using EntryOf = Entry<sizeof(T) == 8>;

// An unsigned number that orders as `x` does. The zeros are equal, and NaN is always last.
template <class Key, class W> DEVICE Key sort_key(W x, bool descending) {
  constexpr Key TOP = Key(1) << (sizeof(Key) * 8 - 1);
  Key key;
  if constexpr (is_float<W>) {
    if (x != x)
      return ~Key(0);
    key = x == 0 ? 0 : bit_cast<Key>(x);
    key = key & TOP ? ~key : key | TOP;
  } else {
    key = Key(x) ^ (is_signed<W> ? TOP : 0);
  }
  return descending ? ~key : key;
}

template <class E> DEVICE void store_sorted(const SortArgs &args, u64 at, E entry) {
  if (args.positions)
    typed<u32>(args.positions)[at] = entry.position();
  else
    typed<E>(args.entries)[at] = entry;
}

// Spreads the slots that neighbouring threads touch over the banks.
#define PADDED(slot) ((slot) + (slot) / 16)

// A thread holds the 8 entries whose slots differ in three bits, and so does three steps of the
// network for each trip through shared memory.
template <class E> DEVICE void sort_runs(E *tile, u32 run_shift) {
  static_assert(SORT_TILE_SIZE == 8 * BLOCK);
  u32 thread = thread_index();
  for (u32 stage = 1; stage <= run_shift; stage++) {
    u32 reversed_bit = stage < run_shift ? 1 << stage : 0;
    for (u32 top = stage, low; top > 0; top = low) {
      low = top > 3 ? top - 3 : 0;
      u32 first = thread >> low << (low + 3) | (thread & ((1 << low) - 1));
      E held[8];
      UNROLL
      for (u32 j = 0; j < 8; j++)
        held[j] = tile[PADDED(first | j << low)];
      UNROLL
      for (u32 step = 0; step < 3; step++) {
        u32 bit = 2 - step;
        if (low + bit >= top)
          continue;
        UNROLL
        for (u32 j = 0; j < 8; j++) {
          if (j >> bit & 1)
            continue;
          E a = held[j], b = held[j | 1 << bit];
          bool swap = (b < a) != bool((first | j << low) & reversed_bit);
          held[j] = a.unless(swap, b);
          held[j | 1 << bit] = b.unless(swap, a);
        }
      }
      UNROLL
      for (u32 j = 0; j < 8; j++)
        tile[PADDED(first | j << low)] = held[j];
      barrier();
    }
  }
}

// A tile holds several short rows, each padded to a run, or one part of a long row.
template <SortTile, class T> DEVICE void sort_tile(const SortArgs &args, u64 block) {
  using E = EntryOf<T>;
  using Key = typename E::Key;
  SHARED E tile[PADDED(SORT_TILE_SIZE)];
  u32 first_position = divmod(block, args.tiles) * SORT_TILE_SIZE;
  // Calls `visit(slot, whether it holds an element, the element's offset, its position)`.
  auto for_each_slot = [&](auto visit) {
    UNROLL
    for (u32 j = 0; j < SORT_TILE_SIZE / BLOCK; j++) {
      u32 slot = j * BLOCK + thread_index();
      u64 row = (block * SORT_TILE_SIZE + slot) >> args.run_shift;
      u32 position = first_position + (slot & ((1 << args.run_shift) - 1));
      bool real = row < args.rows && position < args.length.value;
      visit(tile[PADDED(slot)], real, real ? row * args.length.value + position : 0, position);
    }
  };
  for_each_slot([&](E &slot, bool real, u64 at, u32 position) {
    Key key = sort_key<Key>(widen(typed<T>(args.src)[at]), args.descending);
    slot = E::of(real ? key : ~Key(0), position);
  });
  barrier();
  sort_runs(tile, args.run_shift);
  for_each_slot([&](E &slot, bool real, u64 at, u32) {
    if (real)
      store_sorted(args, at, slot);
  });
}

// An entry's place is its place in its own run plus the smaller entries of the other run.
template <SortMerge, class T> DEVICE void sort_merge(const SortArgs &args, u64 block) {
  using E = EntryOf<T>;
  u64 row = global_thread(block), length = args.length.value;
  u64 at = divmod(row, args.length), run = 1ull << args.run_shift;
  if (row >= args.rows)
    return;
  const E *entries = typed<E>(args.src) + row * length;
  E entry = entries[at];
  u64 other = (at & ~(run - 1)) ^ run;
  u32 smaller = 0, end = other < length ? least(run, length - other) : 0;
  while (smaller < end) {
    u32 middle = smaller + (end - smaller) / 2;
    if (entries[other + middle] < entry)
      smaller = middle + 1;
    else
      end = middle;
  }
  store_sorted(args, row * length + (at & ~run) + smaller, entry);
}
