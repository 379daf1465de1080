// Softmax, RMS norm and layer norm over the last dimension. CUDA counterpart: reduce.cu.

#include "reduce/normalizer.h"
#include "reduce/row.h"

template <Normalize OP, class T, u32 N, u32 HELD, bool PEELED = false>
DEVICE void normalize_rows(const NormalizeArgs &args, u64 block) {
  u32 lanes = 1 << args.lanes_shift;
  u64 index = (block * (lanes > BLOCK ? lanes : BLOCK) + thread_index()) >> args.lanes_shift;
  Row<T, N, HELD, PEELED> row(typed<T>(args.src) + index * args.src_pitch,
                              index < args.rows ? args.length : 0, thread_index() & (lanes - 1),
                              lanes);
  T *dst = typed<T>(args.dst) + index * args.length;

  Normalizer<OP, T> normalizer(row, args.length, args.epsilon);
  row.for_each([&](auto x, u32 at) {
    using P = decltype(x);
    // A norm that was fused from its decomposed form has no weights.
    auto weights = [&](Address data, P absent) {
      return OP != Normalize::Softmax && data ? P::load(typed<T>(data) + at) : absent;
    };
    P scale = weights(args.scale, no_scale<P>());
    P bias = weights(OP == Normalize::LayerNorm ? args.bias : nullptr, no_bias<P>());
    normalizer.of(x, scale, bias).store(dst + at);
  });
}

// The largest block has 64 registers a thread on gfx906, and these types need more for their math.
template <class T> constexpr bool HOLDS_LESS = sizeof(T) == 1 || sizeof(T) == 8;
template <class T>
constexpr u32 HELD_VECTORS = NORMALIZE_VECTORS_PER_THREAD / (HOLDS_LESS<T> ? 4 : 1);

template <Normalize OP, class T> DEVICE void normalize(const NormalizeArgs &args, u64 block) {
  normalize_rows<OP, T, VECTOR_SIZE<T>, HELD_VECTORS<T>>(args, block);
}

template <Peeled, class T> DEVICE void normalize_peeled(const NormalizeArgs &args, u64 block) {
  normalize_rows<Normalize::Softmax, T, VECTOR_SIZE<T>, HELD_VECTORS<T>, true>(args, block);
}

template <Normalize OP, class T>
DEVICE void normalize_unaligned(const NormalizeArgs &args, u64 block) {
  normalize_rows<OP, T, 1, NORMALIZE_ELEMENTS_PER_THREAD / (HOLDS_LESS<T> ? 4 : 1)>(args, block);
}
