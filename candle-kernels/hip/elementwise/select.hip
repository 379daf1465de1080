// where_cond. CUDA counterpart: ternary.cu.

#include "elementwise/elementwise.h"

template <Select BY>
using Condition = Choose<BY == Select::By8, u8,
                         Choose<BY == Select::By16, i16, Choose<BY == Select::By32, u32, i64>>>;

template <Access HOW, Select BY, class T>
DEVICE void map_selection(const ElementwiseArgs &args, u32 block) {
  elementwise<HOW, T, Condition<BY>, T, T>(
      args, block, [](auto out, auto condition, auto yes, auto no) {
        return out.of([&](u32 i) { return condition[i] ? yes[i] : no[i]; });
      });
}

template <Select BY, class T> DEVICE void select(const ElementwiseArgs &args, u32 block) {
  map_selection<Access::Vectorized, BY, T>(args, block);
}

template <Select BY, class T> DEVICE void select_strided(const ElementwiseArgs &args, u32 block) {
  map_selection<Access::Strided, BY, T>(args, block);
}
