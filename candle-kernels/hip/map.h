// The two loops that all elementwise kernels share. `compute` takes a packet of each input and
// gives one of the output. The host cuts work that 32-bit offsets cannot reach into pieces.

#include "prelude/index.h"
#include "prelude/packet.h"

template <u32 FIRST, u32... REST> constexpr u32 SMALLEST = FIRST;
template <u32 FIRST, u32 SECOND, u32... REST>
constexpr u32 SMALLEST<FIRST, SECOND, REST...> =
    SMALLEST<(FIRST < SECOND ? FIRST : SECOND), REST...>;

// A thread's share: COUNT packets of N elements, a block's width apart.
template <u32 N, u32 COUNT> struct Share {
  u32 first, end;

  DEVICE bool has(u32 i) const { return first + i * BLOCK * N < end; }

  template <class T> DEVICE Array<Packet<T, N>, COUNT> load(const Operand &operand) const {
    u32 offsets[COUNT];
    locate(operand.indexer, first, BLOCK * N, offsets);
    Array<Packet<T, N>, COUNT> packets;
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      offsets[i] = has(i) ? offsets[i] : offsets[0];
    if (N > 1 && operand.splat) {
      UNROLL
      for (u32 i = 0; i < COUNT; i++) {
        T element = typed<T>(operand.data)[offsets[i]];
        packets[i] = Packet<T, N>::of([&](u32) { return element; });
      }
    } else {
      UNROLL
      for (u32 i = 0; i < COUNT; i++)
        packets[i] = Packet<T, N>::load(typed<T>(operand.data) + offsets[i]);
    }
    return packets;
  }

  template <class Out, class F, class... Inputs>
  DEVICE void store(const Operand &output, F compute, const Inputs &...inputs) const {
    u32 offsets[COUNT];
    locate(output.indexer, first, BLOCK * N, offsets);
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      Packet<Out, N> packet = compute(Packet<Out, N>{}, inputs[i]...);
      if (has(i))
        packet.store(typed<Out>(output.data) + offsets[i]);
    }
  }

  template <class Out, class A = void, class B = void, class C = void, class F>
  DEVICE void run(const MapArgs &args, F compute) const {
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

// Any layouts, an element at a time. `compute` first gets an empty packet of the type to return.
template <class... Types, class F>
DEVICE void map_strided(const MapArgs &args, u32 block, F compute) {
  Share<1, MAP_ELEMENTS> share = {block * BLOCK * MAP_ELEMENTS + thread_index(), args.count};
  share.template run<Types...>(args, compute);
}

// Layouts in which every packet is aligned and whole, or is one element repeated.
template <class... Types, class F>
DEVICE void map_packed(const MapArgs &args, u32 block, F compute) {
  constexpr u32 N = SMALLEST<PACKET<Types>...>;
  u32 whole = args.count / N * N;
  Share<N, MAP_PACKETS> share = {(block * BLOCK * MAP_PACKETS + thread_index()) * N, whole};
  share.template run<Types...>(args, compute);
  if (block == 0) {
    Share<1, 1> tail = {whole + thread_index(), args.count};
    tail.template run<Types...>(args, compute);
  }
}

template <bool PACKED, class... Types, class F>
DEVICE void map(const MapArgs &args, u32 block, F compute) {
  if constexpr (PACKED)
    map_packed<Types...>(args, block, compute);
  else
    map_strided<Types...>(args, block, compute);
}
