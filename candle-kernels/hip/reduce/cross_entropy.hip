// Each row's cross-entropy with its target, or the gradient of that. Either reads the logits from
// memory once. It has no CUDA counterpart.

#include "index/ids.h"
#include "reduce/normalizer.h"
#include "reduce/row.h"

template <CrossEntropy PASS, class T>
DEVICE void cross_entropy(const CrossEntropyArgs &args, u64 block) {
  u32 lanes = 1 << args.lanes_shift, lane = thread_index() & (lanes - 1);
  u64 index = (block * (lanes > BLOCK ? lanes : BLOCK) + thread_index()) >> args.lanes_shift;
  i64 target = SKIP;
  if (index < args.rows)
    with_id_reader(args.targets, args.check, [&](auto read) { target = read(index); });
  bool counts = target != SKIP && accept(target, args.check);

  const T *logits = typed<T>(args.logits) + index * args.length;
  Row<T, VECTOR_SIZE<T>, NORMALIZE_VECTORS_PER_THREAD, true> row(
      logits, index < args.rows ? args.length : 0, lane, lanes);
  Normalizer<Normalize::Softmax, T> softmax(row, args.length, 0);
  if constexpr (PASS == CrossEntropy::Loss) {
    if (lane == 0 && index < args.rows)
      typed<f32>(args.dst)[index] =
          counts ? (softmax.centre - widen(logits[target])) - log(softmax.factor) : 0;
  } else {
    f32 scale = *typed<f32>(args.scale);
    row.for_each([&](auto x, u32 at) {
      x.rounded([&](u32 j) {
         f32 share = exp_for<T>(x.wide(j) - softmax.centre) * softmax.factor;
         return counts ? (at + j == u32(target) ? share - 1 : share) * scale : 0;
       }).store(typed<T>(args.dst) + index * args.length + at);
    });
  }
}
