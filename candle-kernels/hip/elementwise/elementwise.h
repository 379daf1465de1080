// The two loops that all elementwise kernels share. `compute` takes a vector of each input and
// gives one of the output. The host cuts work that 32-bit offsets cannot reach into pieces.

#include "prelude/uneven.h"

template <u32 FIRST, u32... REST> constexpr u32 SMALLEST = FIRST;
template <u32 FIRST, u32 SECOND, u32... REST>
constexpr u32 SMALLEST<FIRST, SECOND, REST...> =
    SMALLEST<(FIRST < SECOND ? FIRST : SECOND), REST...>;

// A thread's share: COUNT vectors of N elements, a block's width apart. If UNEVEN, an input's
// vectors need not be aligned, or lie in one row.
template <u32 N, u32 COUNT, bool UNEVEN = false> struct Share {
  u32 first, end;

  DEVICE bool has(u32 i) const { return first + i * BLOCK * N < end; }

  template <class T> DEVICE Array<Vector<T, N>, COUNT> load(const Operand &operand) const {
    Array<Vector<T, N>, COUNT> vectors;
    if (UNEVEN && operand.uneven) {
      UNROLL
      for (u32 i = 0; i < COUNT; i++) {
        Straddle<N> at(operand.indexer, first + (has(i) ? i * BLOCK * N : 0), end);
        vectors[i] = Vector<T, N>::of([&](u32 j) { return typed<T>(operand.data)[at.offset(j)]; });
      }
      return vectors;
    }
    u32 offsets[COUNT];
    locate(operand.indexer, first, BLOCK * N, offsets);
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      offsets[i] = has(i) ? offsets[i] : offsets[0];
    if (N > 1 && operand.splat) {
      UNROLL
      for (u32 i = 0; i < COUNT; i++) {
        T element = typed<T>(operand.data)[offsets[i]];
        vectors[i] = Vector<T, N>::of([&](u32) { return element; });
      }
    } else {
      UNROLL
      for (u32 i = 0; i < COUNT; i++)
        vectors[i] = Vector<T, N>::load(typed<T>(operand.data) + offsets[i]);
    }
    return vectors;
  }

  template <class Out, class F, class... Inputs>
  DEVICE void store(const Operand &output, F compute, const Inputs &...inputs) const {
    u32 offsets[COUNT];
    locate(output.indexer, first, BLOCK * N, offsets);
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      Vector<Out, N> vector = compute(Vector<Out, N>{}, inputs[i]...);
      if (has(i))
        vector.store(typed<Out>(output.data) + offsets[i]);
    }
  }

  template <class Out, class A = void, class B = void, class C = void, class F>
  DEVICE void run(const ElementwiseArgs &args, F compute) const {
    const Operand *at = args.operands;
    if (!has(0))
      return;
    if constexpr (same<A, void>)
      store<Out>(at[0], compute);
    else if constexpr (same<B, void>)
      store<Out>(at[0], compute, load<A>(at[1]));
    else if constexpr (same<C, void>)
      store<Out>(at[0], compute, load<A>(at[1]), load<B>(at[2]));
    else
      store<Out>(at[0], compute, load<A>(at[1]), load<B>(at[2]), load<C>(at[3]));
  }
};

// Any layouts, an element at a time. `compute` first gets an empty vector of the type to return.
template <class... Types, class F>
DEVICE void elementwise_strided(const ElementwiseArgs &args, u32 block, F compute) {
  Share<1, ELEMENTS_PER_THREAD> share = {block * BLOCK * ELEMENTS_PER_THREAD + thread_index(),
                                         args.count};
  share.template run<Types...>(args, compute);
}

template <bool UNEVEN, class... Types, class F>
DEVICE void elementwise_in_vectors(const ElementwiseArgs &args, u32 block, F compute) {
  constexpr u32 N = SMALLEST<VECTOR_SIZE<Types>...>;
  u32 whole = args.count / N * N;
  Share<N, VECTORS_PER_THREAD, UNEVEN> share = {
      (block * BLOCK * VECTORS_PER_THREAD + thread_index()) * N, whole};
  share.template run<Types...>(args, compute);
  if (block == 0) {
    Share<1, 1> tail = {whole + thread_index(), args.count};
    tail.template run<Types...>(args, compute);
  }
}

// Layouts in which every vector is aligned and whole, or is one element repeated.
template <class... Types, class F>
DEVICE void elementwise_vectorized(const ElementwiseArgs &args, u32 block, F compute) {
  elementwise_in_vectors<false, Types...>(args, block, compute);
}

template <Access HOW, class... Types, class F>
DEVICE void elementwise(const ElementwiseArgs &args, u32 block, F compute) {
  if constexpr (HOW == Access::Strided)
    elementwise_strided<Types...>(args, block, compute);
  else
    elementwise_in_vectors<HOW == Access::Uneven, Types...>(args, block, compute);
}
