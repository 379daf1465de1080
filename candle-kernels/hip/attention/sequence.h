// Where one sequence's queries and keys are, and which keys each query sees. Offsets and pages
// come from device memory that the host has not seen, so they are checked here.

#include "attention/plan.h"
#include "index/ids.h"

// Of keys. The tests do not short-circuit, which would compile to branches.
struct Span {
  i32 begin, end;
  DEVICE bool overlaps(i32 first, i32 count) const {
    return (first < end) & (first + count > begin);
  }
  DEVICE bool covers(i32 first, i32 count) const {
    return (first >= begin) & (first + count <= end);
  }
  DEVICE Span within(Span other) const {
    return {greatest(begin, other.begin), least(end, other.end)};
  }
};

DEVICE void report(const AttentionArgs &args, u32 what, u32 found, u32 limit) {
  report(i32(found), Ids{args.fault, limit, u32(DType::I32), what});
}

template <class T> DEVICE const T *at(const Heads &heads, u64 outer, u32 head, u32 position) {
  return typed<T>(heads.data) + outer * heads.strides[0] + head * heads.strides[1] +
         position * heads.strides[2];
}

// One row of a block. With GQA, the heads that share a key head are neighbouring rows.
struct Row {
  u32 head, query;
};

struct Sequence {
  // Its number, and its place along the tensors' first dimension.
  u32 index, outer;
  u32 first_query = 0, first_key = 0, queries, keys;

  // One with offsets out of range has no queries.
  DEVICE Sequence(const AttentionArgs &args, u32 index)
      : index(index), outer(index), queries(args.seqlen_q), keys(args.seqlen_k) {
    if (!args.cu_seqlens_q)
      return;
    const u32 *cu_seqlens_q = typed<u32>(args.cu_seqlens_q) + index;
    const u32 *cu_seqlens_k = typed<u32>(args.cu_seqlens_k) + index;
    u32 query_end = cu_seqlens_q[1], key_end = cu_seqlens_k[1];
    outer = 0;
    first_query = cu_seqlens_q[0];
    first_key = cu_seqlens_k[0];
    queries = query_end - first_query;
    keys = key_end - first_key;

    u32 what = 0, found = 0, limit = 0;
    auto require = [&](u32 value, u32 most, u32 otherwise) {
      if (value > most)
        what = otherwise, found = value, limit = most;
    };
    require(queries, args.max_seqlen_q, FAULT_MAX_SEQLEN_Q);
    if (args.block_table)
      require(keys, args.seqlen_k, FAULT_PAGED_LENGTH);
    require(first_key, key_end, FAULT_CU_SEQLENS_K);
    require(first_query, query_end, FAULT_CU_SEQLENS_Q);
    if (args.block_table)
      first_key = 0;
    else
      require(key_end, args.seqlen_k, FAULT_CU_SEQLENS_K);
    require(query_end, args.seqlen_q, FAULT_CU_SEQLENS_Q);
    if (what) {
      queries = 0;
      if (thread_index() == 0)
        report(args, what, found, limit);
    }
  }

  // The last query stands at the last key.
  DEVICE i32 position(u32 query) const { return query + keys - queries; }

  // The window and the ranges that count all hold the position, so together they are one span.
  // Both its ends grow with `query`.
  DEVICE Span visible(const AttentionArgs &args, u32 query) const {
    i32 here = position(query);
    Span span = {here - i32(args.window[0]), here + i32(args.window[1]) + 1};
    const i32 *range = typed<i32>(args.ranges) + u64(index) * args.range_count * 2;
    ROLLED
    for (u32 i = 0; i < args.range_count; i++, range += 2)
      if (range[0] <= here && here < range[1])
        span = {least(span.begin, range[0]), greatest(span.end, range[1])};
    return {greatest(span.begin, 0), greatest(least(span.end, i32(keys)), 0)};
  }
};
