// Casts between all pairs of types. CUDA counterpart: cast.cu.

#include "elementwise/convert.h"
#include "elementwise/elementwise.h"

template <u32 INDEX, class First, class... Rest> struct Nth : Nth<INDEX - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> { using Type = First; };

template <Cast TO, class From> DEVICE void cast(const ElementwiseArgs &args, u32 block) {
  using To = typename Nth<u32(TO), u8, u32, i16, i32, i64, bf16, f16, f32, f64, f8e4m3>::Type;
  elementwise_vectorized<To, From>(args, block, [](auto out, auto x) {
    return out.rounded([&](u32 i) { return convert<To>(x.wide(i)); });
  });
}
