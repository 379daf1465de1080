// Units of weights as the GEMVs of linear layers take them, with the form that activations have
// for each: staged in shared memory by the block, or stored in global memory beforehand.

#include "prelude/sized_shared.h"
#include "quant/q8_block.h"

template <class U> struct QuantizedUnit {
  static constexpr u32 RUNS = U::RUNS, WEIGHTS = RUNS * RUN;
  U unit;

  // Only weights with an offset need a run's sum.
  using Factors = Vector<f32, 1 + U::OFFSET>;

  // The units' first runs lie side by side, then their second, and so on, so that neighbouring
  // threads read neighbouring ones. Each such plane starts in other banks, for those who write.
  template <class Item> static DEVICE u32 offset_of(u32 depth, u32 unit, u32 r) {
    constexpr u32 BANKS = 128;
    static_assert(2 * (RUNS + 1) * BANKS <= STAGED_PADDING_BYTES);
    u32 pitch = (depth / WEIGHTS * u32(sizeof(Item)) + BANKS - 1) / BANKS * BANKS + BANKS / RUNS;
    return r * pitch + unit * sizeof(Item);
  }
  static DEVICE u8 *bytes_at(u32 depth, u32 unit, u32 r) {
    return shared_at<u8>(offset_of<Bytes>(depth, unit, r));
  }
  static DEVICE Factors &factors_at(u32 depth, u32 unit, u32 r) {
    return *shared_at<Factors>(offset_of<Bytes>(depth, 0, RUNS) +
                               offset_of<Factors>(depth, unit, r));
  }

  // Neighbouring lanes hold the N elements from `at` on, and share a run.
  template <u32 N> static DEVICE void stage(u32 depth, u32 at, const Array<f32, N> &x, bool has) {
    u32 unit = U::unit_of(at / RUN), r = U::place_of(at / RUN);
    Q8Part<N> part = to_q8(x);
    if (has)
      part.bytes.store(bytes_at(depth, unit, r) + at % RUN);
    if (has && at % RUN == 0)
      factors_at(depth, unit, r) = Factors::of([&](u32 i) { return part.factors[i]; });
  }

  static DEVICE Q8Block staged(u32 depth, u32 at, u32 r) {
    Factors factors = factors_at(depth, at, r);
    return {Bytes::load(bytes_at(depth, at, r)),
            Q8Factors::of([&](u32 i) { return factors[i * U::OFFSET]; })};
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
