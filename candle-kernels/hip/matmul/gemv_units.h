// Units of weights as the GEMVs of linear layers take them, with the form that activations have
// for each: staged in shared memory by the block, or stored in global memory beforehand.

#include "prelude/sized_shared.h"
#include "quant/q8_block.h"

template <class U> struct QuantizedUnit {
  static constexpr u32 RUNS = U::RUNS, WEIGHTS = RUNS * RUN;
  U unit;

  // Neighbouring lanes hold the N elements from `at` on, and share a run. Runs are ordered so that
  // neighbouring threads read neighbouring ones.
  template <u32 N> static DEVICE void stage(u32 depth, u32 at, const Array<f32, N> &x, bool has) {
    u32 slot = U::place_of(at / RUN) * (depth / WEIGHTS) + U::unit_of(at / RUN);
    to_q8(x).store(shared_at<Bytes>(0) + slot, shared_at<Q8Factors>(depth) + slot, at, has);
  }

  static DEVICE Q8Block staged(u32 depth, u32 at, u32 r) {
    u32 slot = r * (depth / WEIGHTS) + at;
    return {shared_at<Bytes>(0)[slot], shared_at<Q8Factors>(depth)[slot]};
  }

  static DEVICE Q8Block stored(const LinearArgs &args, u32 row, u32 at, u32 r) {
    u32 run = row * (args.k / RUN) + U::run_of(at, r);
    return {typed<Bytes>(args.src)[run], typed<Q8Factors>(args.scales)[run]};
  }

  DEVICE void load(const PassingPlanes &planes, u32 index) { unit.load(planes, index); }
  DEVICE Run run(u32 at, u32 r) const { return unit.run(at, r); }
  static DEVICE f32 add_product(const Run &weights, const Q8Block &x, f32 sum) {
    return dot_run<U>(weights, x, sum);
  }
};

template <class T> struct FloatUnit {
  static constexpr u32 RUNS = 1, WEIGHTS = VECTOR_SIZE<T>;
  using P = Vector<T, WEIGHTS>;
  P weights;

  template <u32 N> static DEVICE void stage(u32, u32 at, const Array<f32, N> &x, bool has) {
    constexpr u32 PART = least(N, WEIGHTS);
    UNROLL
    for (u32 first = 0; first < N; first += PART)
      if (has)
        Vector<T, PART>::rounded([&](u32 i) {
          return x[first + i];
        }).store(shared_at<T>(0) + at + first);
  }

  static DEVICE P staged(u32, u32 at, u32) { return shared_at<P>(0)[at]; }
  static DEVICE P stored(const LinearArgs &args, u32 row, u32 at, u32) {
    return typed<P>(args.src)[row * (args.k / WEIGHTS) + at];
  }

  DEVICE void load(const PassingPlanes &planes, u32 index) { weights = field<P>(planes, 0, index); }
  DEVICE P run(u32, u32) const { return weights; }
  static DEVICE f32 add_product(P weights, P x, f32 sum) { return dot(x, weights, sum); }
};
