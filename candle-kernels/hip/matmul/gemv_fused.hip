// GEMV of one row with up to three matrices of stored weights, as in decoding. CUDA counterpart:
// mmvq_gguf.cu. Each block norms and converts the row for itself, in shared memory, while its
// first weights are in flight; that costs less than a launch. An epilogue follows the sums.
// These launches take microseconds, so loads are issued as early as they can be, and waited for
// late.

#include "matmul/epilogue.h"
#include "prelude/group.h"
#include "prelude/sized_shared.h"
#include "quant/q8_block.h"

// A unit of weights, with the form that the row takes for it.
template <class U> struct QuantizedUnit {
  static constexpr u32 WEIGHTS = U::RUNS * RUN;
  U unit;

  // Runs are ordered so that neighbouring threads read neighbouring ones.
  static DEVICE void stage(u32 depth, u32 run, const Values<RUN> &x) {
    Q8Block staged = to_q8_block(x);
    u32 slot = U::place_of(run) * (depth / WEIGHTS) + U::unit_of(run);
    shared_at<Bytes>(0)[slot] = staged.bytes;
    shared_at<Vector<f32, 2>>(depth)[slot] = staged.factors;
  }

  DEVICE void load(const PassingPlanes &planes, u32 index) { unit.load(planes, index); }

  DEVICE f32 add_product(u32 depth, u32 at, f32 sum) const {
    UNROLL
    for (u32 r = 0; r < U::RUNS; r++) {
      u32 slot = r * (depth / WEIGHTS) + at;
      Q8Block x = {shared_at<Bytes>(0)[slot], shared_at<Vector<f32, 2>>(depth)[slot]};
      sum = dot_run<U>(unit.run(at, r), x, sum);
    }
    return sum;
  }
};

template <class T> struct FloatUnit {
  static constexpr u32 WEIGHTS = VECTOR_SIZE<T>;
  using P = Vector<T, WEIGHTS>;
  P weights;

  static DEVICE void stage(u32, u32 run, const Values<RUN> &x) {
    UNROLL
    for (u32 first = 0; first < RUN; first += WEIGHTS)
      shared_at<P>(0)[(run * RUN + first) / WEIGHTS] =
          P::rounded([&](u32 i) { return x[first + i]; });
  }

  DEVICE void load(const PassingPlanes &planes, u32 index) { weights = field<P>(planes, 0, index); }

  DEVICE f32 add_product(u32, u32 at, f32 sum) const {
    return dot(shared_at<P>(0)[at], weights, sum);
  }
};

// A run of a row as it was loaded. Converting it would wait for the load.
struct RawRun {
  Bytes parts[4] = {};

  DEVICE RawRun(const GemvFusedArgs &args, Address row, u32 run) {
    bool is_wide = DType(args.dtype) == DType::F32;
    UNROLL
    for (u32 part = 0; part < 4; part++)
      if (run < args.k / RUN && (part < 2 || is_wide))
        parts[part] = typed<Bytes>(row)[run * (is_wide ? 4 : 2) + part];
  }

  DEVICE Values<RUN> values(const GemvFusedArgs &args) const {
    Values<RUN> x;
    with_float_type(args.dtype, [&](auto type) {
      constexpr u32 N = VECTOR_SIZE<decltype(type)>;
      update(x,
             [&](u32 i) { return bit_cast<Vector<decltype(type), N>>(parts[i / N]).wide(i % N); });
    });
    return x;
  }
};

// `first` is the thread's first run. `second` is its gain, or with no norm its next run.
template <class W> DEVICE void stage_row(const GemvFusedArgs &args, RawRun first, RawRun second) {
  u32 runs = args.k / RUN;
  f32 shrink = 0;
  if (args.gain) {
    f32 squares = 0;
    ROLLED
    for (u32 run = thread_index(); run < runs; run += BLOCK) {
      Values<RUN> x = (run < BLOCK ? first : RawRun(args, args.src, run)).values(args);
      UNROLL
      for (u32 i = 0; i < RUN; i++)
        squares = fma(x[i], x[i], squares);
    }
    squares = reduce_along<BLOCK>(squares, BLOCK, Plus{});
    shrink = 1 / sqrt(squares / args.k + args.epsilon);
  }
  ROLLED
  for (u32 run = thread_index(); run < runs; run += BLOCK) {
    Values<RUN> x = first.values(args);
    if (args.gain) {
      Values<RUN> gain = second.values(args);
      update(x, [&](u32 i) { return x[i] * shrink * gain[i]; });
      round_to(args.dtype, x);
      first = RawRun(args, args.src, run + BLOCK);
      second = RawRun(args, args.gain, run + BLOCK);
    } else {
      first = second;
      second = RawRun(args, args.src, run + 2 * BLOCK);
    }
    W::stage(args.k, run, x);
  }
  barrier();
}

// A team of lanes takes a pair of rows of weights: neighbours, or one from each of two matrices. It
// holds AHEAD units of both, and replaces each as soon as it is used.
template <class W> DEVICE void run_gemv_fused(const GemvFusedArgs &args, u32 block) {
  constexpr u32 AHEAD = sizeof(W) > 32 ? 2 : 4;
  SHARED Values<2> products[BLOCK / 2];
  RawRun first_run(args, args.src, thread_index());
  RawRun second_run(args, args.gain ? args.gain : args.src,
                    thread_index() + (args.gain ? 0 : BLOCK));

  const GemmGroup &group = group_of(args.groups, block);
  u32 outputs = group.paired ? 1 : 2,
      first = (block - group.first_block) * args.row_pairs_per_block * outputs;
  u32 columns = least(args.row_pairs_per_block * outputs, group.n - first);
  u32 row_pairs = group.paired ? columns : (columns + 1) / 2, units = args.k / W::WEIGHTS;
  u32 lanes = 1 << args.lanes_shift, lane = thread_index() & (lanes - 1);
  u32 row_pair = thread_index() >> args.lanes_shift, teams = BLOCK >> args.lanes_shift;

  PassingPlanes planes[2] = {{group.weights[0]}, {group.weights[1]}};
  W held[AHEAD][2] = {};
  auto load = [&](u32 slot, u32 row_pair, u32 at) {
    u32 column = first + row_pair * outputs;
    if (row_pair < row_pairs && at < units) {
      held[slot][0].load(planes[0], column * group.pitch + at);
      held[slot][1].load(planes[1], least(column + outputs - 1, group.n - 1) * group.pitch + at);
    }
  };
  UNROLL
  for (u32 slot = 0; slot < AHEAD; slot++)
    load(slot, row_pair, slot * lanes + lane);
  stage_row<W>(args, first_run, second_run);
  EpilogueValues<1> epilogue_args =
      load_epilogue_args<1>(group, {0}, first + least(thread_index(), columns - 1));

  // A wave's teams go on together, because they exchange sums together.
  u32 earlier_teams = thread_index() % WAVE >> args.lanes_shift;
  Values<2> sums = {};
  ROLLED
  for (u32 start = 0; row_pair - earlier_teams < row_pairs;) {
    bool is_last = start + AHEAD * lanes >= units;
    u32 next_start = is_last ? 0 : start + AHEAD * lanes,
        next_row_pair = row_pair + is_last * teams;
    UNROLL
    for (u32 slot = 0; slot < AHEAD; slot++) {
      if (u32 at = start + slot * lanes + lane; at < units)
        update(sums, [&](u32 c) { return held[slot][c].add_product(args.k, at, sums[c]); });
      load(slot, next_row_pair, next_start + slot * lanes + lane);
    }
    if (is_last) {
      sums = reduce_in_wave(sums, lanes, Each<Plus>{});
      if (lane == 0 && row_pair < row_pairs)
        products[row_pair] = sums;
      sums = {};
    }
    start = next_start, row_pair = next_row_pair;
  }
  barrier();
  if (u32 column = thread_index(); column < columns) {
    Values<2> both = products[group.paired ? column : column / 2];
    both[0] = !group.paired && column % 2 ? +both[1] : +both[0];
    f32 result = run_epilogue(group, args.dtype, both, epilogue_args)[0];
    with_float_type(group.dst_type, [&](auto type) {
      typed<decltype(type)>(group.dst)[first + column] = narrow<decltype(type)>(result);
    });
  }
}

template <Quantized FORMAT, class> DEVICE void qgemv_fused(const GemvFusedArgs &args, u32 block) {
  run_gemv_fused<QuantizedUnit<Unit<FORMAT>>>(args, block);
}

template <GemvFused, class T> DEVICE void gemv_fused(const GemvFusedArgs &args, u32 block) {
  run_gemv_fused<FloatUnit<T>>(args, block);
}
