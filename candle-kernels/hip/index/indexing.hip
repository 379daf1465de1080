// gather and index_select; scatter, scatter_add and index_add. CUDA counterpart: indexing.cu.

#include "index/ids.h"
#include "prelude/vector.h"

DEVICE void report_unless_skipped(i64 id, const Ids &check) {
  if (!in_range(id, check) && id != SKIP)
    report(id, check);
}

// `src` locates the element that id 0 would give. An unusable id gives zero.
template <Gather UNIT, class T> DEVICE void gather(const GatherArgs &args, u32 block) {
  using Item = Choose<UNIT == Gather::Vectors, Vector<u32, 4>, Vector<T, 1>>;
  constexpr u32 COUNT = ELEMENTS_PER_THREAD;
  u32 first = block * BLOCK * COUNT + thread_index(), offsets[COUNT];
  if (first >= args.count)
    return;
  auto has = [&](u32 i) { return first + i * BLOCK < args.count; };

  i64 ids[COUNT];
  locate(args.ids.indexer, first, BLOCK, offsets);
  with_id_reader(args.ids.data, args.check, [&](auto read) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      ids[i] = read(has(i) ? +offsets[i] : +offsets[0]);
  });

  Item items[COUNT];
  locate(args.src.indexer, first, BLOCK, offsets);
  UNROLL
  for (u32 i = 0; i < COUNT; i++) {
    const Item *item = typed<Item>(args.src.data) + (offsets[i] + ids[i] * args.id_stride);
    items[i] = has(i) && in_range(ids[i], args.check) ? Item::load(item) : Item{};
  }

  locate(args.dst.indexer, first, BLOCK, offsets);
  UNROLL
  for (u32 i = 0; i < COUNT; i++)
    if (has(i))
      typed<Item>(args.dst.data)[offsets[i]] = items[i];
  UNROLL
  for (u32 i = 0; i < COUNT; i++)
    report_unless_skipped(ids[i], args.check);
}

// Whole rows of `args.row` elements go to a contiguous output, a vector of it at a time.
template <GatherRows, class T> DEVICE void gather_uneven(const GatherArgs &args, u32 block) {
  constexpr u32 N = VECTOR_SIZE<T>;
  u32 first = (block * BLOCK + thread_index()) * N;
  if (first >= args.count)
    return;
  // The last vector may be a part of one. It reads the last whole one's worth of elements.
  u32 start = least(first, args.count - N), rows = start, offsets[2];
  u32 in_first = least(args.row.value - divmod(rows, args.row), N), to_second = in_first % N;
  i64 ids[2];
  locate(args.ids.indexer, start, to_second, offsets);
  with_id_reader(args.ids.data, args.check,
                 [&](auto read) { ids[0] = read(offsets[0]), ids[1] = read(offsets[1]); });
  locate(args.src.indexer, start, to_second, offsets);
  const T *from[2];
  UNROLL
  for (u32 i = 0; i < 2; i++)
    from[i] = typed<T>(args.src.data) + (offsets[i] + ids[i] * args.id_stride);
  auto vector = Vector<T, N>::of([&](u32 j) {
    bool is_usable = in_range(j < in_first ? +ids[0] : +ids[1], args.check);
    return is_usable ? *(j < in_first ? from[0] + j : from[1] + (j - in_first)) : T();
  });
  if (start == first) {
    vector.store(typed<T>(args.dst.data) + first);
  } else {
    UNROLL
    for (u32 j = 0; j < N; j++)
      if (start + j >= first)
        typed<T>(args.dst.data)[start + j] = vector[j];
  }
  report_unless_skipped(ids[0], args.check);
  report_unless_skipped(ids[1], args.check);
}

// Of the positions in a line that share an id, the first does the work of all, in order. So
// there are no atomics, and duplicates resolve as on the CPU. With a sorting order they are
// neighbours; without, the line is short and is searched.
template <Scatter OP, class T> DEVICE void scatter(const ScatterArgs &args, u64 block) {
  constexpr u32 N = OP == Scatter::AddVectors ? VECTOR_SIZE<T> : 1;
  using P = Vector<T, N>;
  u64 left = global_thread(block);
  if (left >= args.count)
    return;
  u64 right = divmod(left, args.right), rank = divmod(left, args.length);
  u64 line = left * args.id_strides[0] + right * args.id_strides[2];
  auto position = [&](u64 k) { return args.order ? typed<u32>(args.order)[line + k] : k; };
  auto id_at = [&](u64 at) {
    i64 id;
    with_id_reader(args.ids, args.check,
                   [&](auto read) { id = read(line + at * args.id_strides[1]); });
    return id;
  };

  u64 at = position(rank);
  i64 id = id_at(at);
  if (!in_range(id, args.check))
    return report_unless_skipped(id, args.check);
  ROLLED
  for (u64 k = args.order && rank > 0 ? rank - 1 : 0; k < rank; k++)
    if (id_at(position(k)) == id)
      return;

  P *dst = typed<P>(args.dst) + ((left * args.check.limit + id) * args.right.value + right);
  const P *src = typed<P>(args.src) + (left * args.length.value * args.right.value + right);
  Wide<T> result[N];
  P old = OP == Scatter::Set ? P{} : *dst, next = src[at * args.right.value];
  UNROLL
  for (u32 j = 0; j < N; j++)
    result[j] = add(old.wide(j), next.wide(j));
  ROLLED
  for (u64 k = rank + 1; k < args.length.value; k++) {
    at = position(k);
    if (id_at(at) == id) {
      next = src[at * args.right.value];
      UNROLL
      for (u32 j = 0; j < N; j++)
        result[j] = OP == Scatter::Set ? next.wide(j) : add(result[j], next.wide(j));
    } else if (args.order) {
      break;
    }
  }
  *dst = P::rounded([&](u32 j) { return result[j]; });
}
