// What a reduction has found so far.

#include "prelude/index.h"

template <class T> struct Total {
  Wide<T> sum;

  static DEVICE Total empty() { return {0}; }
  DEVICE void take(Wide<T> x, u32) { sum = add(sum, x); }
  DEVICE Total with(Total other) const { return {add(sum, other.sum)}; }

  DEVICE void store(const ReduceArgs &args, u64 at, u64, u64, u64) const {
    if constexpr (same<Wide<T>, f32>) {
      switch (DType(args.value_type)) {
      case DType::F16: typed<f16>(args.values)[at] = narrow<f16>(sum); return;
      case DType::BF16: typed<bf16>(args.values)[at] = narrow<bf16>(sum); return;
      case DType::F8E4M3: typed<f8e4m3>(args.values)[at] = narrow<f8e4m3>(sum); return;
      default: break;
      }
    }
    typed<Wide<T>>(args.values)[at] = sum;
  }
};

// The first of equals wins, and a NaN beats every number.
template <bool MAX, class T> struct Extreme {
  Wide<T> value;
  u32 position;

  static DEVICE bool beats(Wide<T> a, Wide<T> b) { return b == b && !(MAX ? a <= b : a >= b); }
  static DEVICE Extreme empty() { return {MAX ? lowest<Wide<T>>() : highest<Wide<T>>(), 0}; }

  DEVICE void take(Wide<T> x, u32 at) {
    bool better = beats(x, value);
    value = better ? x : value;
    position = better ? at : position;
  }

  DEVICE Extreme with(Extreme other) const {
    bool better =
        other.position < position ? !beats(value, other.value) : beats(other.value, value);
    return {better ? other.value : value, better ? other.position : position};
  }

  // `line` is the offset of the line's first element, and `first` the position of the chunk's.
  DEVICE void store(const ReduceArgs &args, u64 at, u64 line, u64 first, u64 step) const {
    u64 winner = first + position;
    if (args.values)
      typed<T>(args.values)[at] = narrow<T>(value);
    if (args.positions)
      typed<u32>(args.positions)[at] =
          args.carried ? typed<u32>(args.carried)[line + winner * step] : u32(winner);
  }
};

template <Reduce OP, class T>
using State = Choose<OP == Reduce::Sum, Total<T>, Extreme<OP == Reduce::Max, T>>;

struct Merge {
  template <class S> DEVICE S operator()(S a, S b) const { return a.with(b); }
};
