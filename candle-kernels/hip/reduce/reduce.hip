// Sums and extremes along one run of dimensions. CUDA counterpart: fast_* in reduce.cu.
// A long run is split among blocks, whose results a second pass reduces: there are no atomics,
// so a result is the same each time.

#include "prelude/group.h"
#include "reduce/states.h"

// Loads that a thread has in flight.
constexpr u32 IN_FLIGHT = 4;

// The reduced dimension is contiguous, and a run of threads shares each chunk of it.
template <Reduce OP, class T> DEVICE void reduce_rows(const ReduceArgs &args, u64 block) {
  constexpr u32 N = VECTOR_SIZE<T>;
  u32 lanes = 1 << args.lanes_shift, lane = thread_index() & (lanes - 1);
  u64 output = global_thread(block) >> args.lanes_shift, outer = output;
  u64 first = divmod(outer, args.splits) * args.chunk;
  u64 line = divmod(outer, args.inner) * args.inner_stride;
  line += outer * args.outer_stride;
  u32 count = outer < args.outer ? least<u64>(args.chunk, args.length - first) : 0;

  // Single elements up to the first aligned one, then vectors, then single elements.
  const T *src = typed<T>(args.src) + line + first;
  u32 head = args.singly ? count : least(count, u32(0 - u64(src) / sizeof(T)) % N);
  u32 vectors = (count - head) / N;
  auto state = State<OP, T>::empty();
  auto take_singly = [&](u32 from, u32 to) {
    ROLLED
    for (u32 i = from + lane; i < to; i += lanes)
      state.take(widen(src[i]), i);
  };
  take_singly(0, head);
  stream<IN_FLIGHT>(
      lane, vectors, lanes, [&](u32 i) { return Vector<T, N>::load(src + head + i * N); },
      [&](Vector<T, N> vector, u32 i) {
        UNROLL
        for (u32 j = 0; j < N; j++)
          state.take(vector.wide(j), head + i * N + j);
      });
  take_singly(head + vectors * N, count);

  state = reduce_along<BLOCK>(state, lanes, Merge{});
  if (lane == 0 && count > 0)
    state.store(args, output, line, first, 1);
}

// Each thread takes N neighbouring lines, and the rows of a block share their length.
template <Reduce OP, class T, u32 N> DEVICE void reduce_lines(const ReduceArgs &args, u64 block) {
  u32 lanes = 1 << args.lanes_shift, row = thread_index() >> args.lanes_shift;
  u64 inner = (divmod(block, args.inner_tiles) * lanes + (thread_index() & (lanes - 1))) * N;
  u64 output = block * args.inner.value + inner;
  u64 first = divmod(block, args.splits) * args.chunk;
  u64 line = block * args.outer_stride + inner * args.inner_stride;
  u32 count = inner < args.inner.value ? least<u64>(args.chunk, args.length - first) : 0;

  const T *src = typed<T>(args.src) + line + first * args.length_stride;
  Array<State<OP, T>, N> states;
  UNROLL
  for (u32 j = 0; j < N; j++)
    states[j] = State<OP, T>::empty();
  stream<IN_FLIGHT>(
      row, count, BLOCK >> args.lanes_shift,
      [&](u32 i) { return Vector<T, N>::load(src + i * args.length_stride); },
      [&](Vector<T, N> vector, u32 i) {
        UNROLL
        for (u32 j = 0; j < N; j++)
          states[j].take(vector.wide(j), i);
      });

  states = reduce_across(states, lanes, Each<Merge>{});
  if (row == 0 && count > 0) {
    UNROLL
    for (u32 j = 0; j < N; j++)
      states[j].store(args, output + j, line + j, first, args.length_stride);
  }
}

template <Reduce OP, class T> DEVICE void reduce_columns(const ReduceArgs &args, u64 block) {
  reduce_lines<OP, T, VECTOR_SIZE<T>>(args, block);
}

template <Reduce OP, class T> DEVICE void reduce_strided(const ReduceArgs &args, u64 block) {
  reduce_lines<OP, T, 1>(args, block);
}
