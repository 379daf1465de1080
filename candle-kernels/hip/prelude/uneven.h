// Vectors of an operand whose rows do not start on vectors, and hold at least one.

#include "prelude/index.h"
#include "prelude/vector.h"

// N consecutive positions: some at the end of one row, and the rest at the start of the next.
template <u32 N> struct Straddle {
  u32 offsets[2], in_first, stride;

  // All N are among the operand's `count` positions.
  DEVICE Straddle(const Indexer &indexer, u32 position, u32 count) {
    u32 rows = position, left = count - position;
    if (indexer.inner_rank > 0)
      left = indexer.inner[0].size.value - divmod(rows, indexer.inner[0].size);
    in_first = least(left, N);
    stride = indexer.inner_rank > 0 ? indexer.inner[0].stride : indexer.outer_stride;
    locate(indexer, position, position + in_first < count ? in_first : 0, offsets);
  }

  DEVICE bool is_first(u32 i) const { return i < in_first; }
  DEVICE u32 offset(u32 i) const {
    return is_first(i) ? offsets[0] + i * stride : offsets[1] + (i - in_first) * stride;
  }
};
