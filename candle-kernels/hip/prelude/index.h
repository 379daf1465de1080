// From positions to coordinates and offsets, without a division instruction.

#include "prelude/types.h"

// Takes the remainder off `position`, which becomes the quotient.
template <class Index, class D> DEVICE Index divmod(Index &position, const D &divisor) {
  Index quotient = (multiply_high(position, divisor.magic) + position) >> divisor.shift;
  Index remainder = position - quotient * divisor.value;
  position = quotient;
  return remainder;
}

DEVICE u64 global_thread(u64 block) { return block * BLOCK + thread_index(); }

template <class T> DEVICE T *typed(Address address) { return static_cast<T *>(address); }

// The offsets of the positions `first`, `first + step`, and so on.
template <u32 N>
DEVICE void locate(const Indexer &indexer, u32 first, u32 step, u32 (&offsets)[N]) {
  u32 positions[N];
  UNROLL
  for (u32 i = 0; i < N; i++) {
    positions[i] = first + i * step;
    offsets[i] = 0;
  }
  ROLLED
  for (u32 d = 0; d < indexer.inner_rank; d++) {
    Axis axis = indexer.inner[d];
    UNROLL
    for (u32 i = 0; i < N; i++)
      offsets[i] += divmod(positions[i], axis.size) * axis.stride;
  }
  UNROLL
  for (u32 i = 0; i < N; i++)
    offsets[i] += positions[i] * indexer.outer_stride;
}

DEVICE u32 locate(const Indexer &indexer, u32 position) {
  u32 offset[1];
  locate(indexer, position, 0, offset);
  return offset[0];
}
