// Means and variances, from one pass.

#include "prelude/group.h"

// Parts are merged by the distance between their means, so nothing cancels.
struct MergeMoments {
  DEVICE Moments operator()(Moments a, Moments b) const {
    f32 count = a.count + b.count, share = count > 0 ? 1 / count : 0, gap = a.mean - b.mean;
    return {count, a.mean * (a.count * share) + b.mean * (b.count * share),
            a.squares + b.squares + gap * (a.count * b.count * share) * gap};
  }
};

// Of the elements for which `has` is true, which are some. Unless it `centres`, the mean is zero.
template <class T, u32 N, u32 COUNT, class F>
DEVICE Moments moments_of(const Vector<T, N> (&x)[COUNT], bool centres, F has) {
  Moments part = {};
  UNROLL
  for (u32 i = 0; i < COUNT * N; i++)
    part.count += has(i), part.mean += has(i) ? x[i / N].wide(i % N) : 0;
  part.mean = centres ? part.mean / part.count : 0;
  UNROLL
  for (u32 i = 0; i < COUNT * N; i++) {
    f32 gap = has(i) ? x[i / N].wide(i % N) - part.mean : 0;
    part.squares = fma(gap, gap, part.squares);
  }
  return part;
}
