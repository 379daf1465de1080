// One row times up to three matrices of stored weights, as in decoding. CUDA counterpart:
// mmvq_gguf.cu. Each block norms and converts the row for itself, in shared memory, while its
// first weights are in flight; that costs less than a launch. An epilogue follows the sums.
// These launches take microseconds, so loads are issued as early as they can be, and waited for
// late.

#include "byte_run.h"
#include "epilogue.h"
#include "prelude/group.h"
#include "prelude/sized_shared.h"
#include "prelude/two_blocks.h"

// A unit of weights, with the form that the row takes for it.
template <class U> struct QuantizedUnit {
  static constexpr u32 WEIGHTS = U::RUNS * RUN;
  U unit;

  // Runs are ordered so that neighbouring threads read neighbouring ones.
  static DEVICE void stage(u32 depth, u32 run, const Values<RUN> &x) {
    ByteRun staged = to_byte_run(x);
    u32 slot = U::place_of(run) * (depth / WEIGHTS) + U::unit_of(run);
    shared_at<Bytes>(0)[slot] = staged.bytes;
    shared_at<Packet<f32, 2>>(depth)[slot] = staged.factors;
  }

  DEVICE void load(const PassingPlanes &planes, u32 index) { unit.load(planes, index); }

  DEVICE f32 add_product(u32 depth, u32 at, f32 sum) const {
    UNROLL
    for (u32 r = 0; r < U::RUNS; r++) {
      u32 slot = r * (depth / WEIGHTS) + at;
      ByteRun x = {shared_at<Bytes>(0)[slot], shared_at<Packet<f32, 2>>(depth)[slot]};
      sum = dot_run<U>(unit.run(at, r), x, sum);
    }
    return sum;
  }
};

template <class T> struct FloatUnit {
  static constexpr u32 WEIGHTS = PACKET<T>;
  using P = Packet<T, WEIGHTS>;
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

  DEVICE RawRun(const VectorArgs &args, Address row, u32 run) {
    bool is_wide = DType(args.dtype) == DType::F32;
    UNROLL
    for (u32 part = 0; part < 4; part++)
      if (run < args.depth / RUN && (part < 2 || is_wide))
        parts[part] = typed<Bytes>(row)[run * (is_wide ? 4 : 2) + part];
  }

  DEVICE Values<RUN> values(const VectorArgs &args) const {
    Values<RUN> x;
    with_float_type(args.dtype, [&](auto type) {
      constexpr u32 N = PACKET<decltype(type)>;
      update(x,
             [&](u32 i) { return bit_cast<Packet<decltype(type), N>>(parts[i / N]).wide(i % N); });
    });
    return x;
  }
};

// `first` is the thread's first run. `second` is its gain, or with no norm its next run.
template <class W> DEVICE void stage_row(const VectorArgs &args, RawRun first, RawRun second) {
  u32 runs = args.depth / RUN;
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
    shrink = 1 / sqrt(squares / args.depth + args.epsilon);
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
    W::stage(args.depth, run, x);
  }
  barrier();
}

// A team of lanes takes a group, which is two rows of weights: neighbours, or one of each of a
// pair of matrices. It holds AHEAD units of both, and replaces each as soon as it is used.
template <class W> DEVICE void multiply_vector(const VectorArgs &args, u32 block) {
  constexpr u32 AHEAD = sizeof(W) > 32 ? 2 : 4;
  SHARED Values<2> products[BLOCK / 2];
  RawRun first_run(args, args.src, thread_index());
  RawRun second_run(args, args.gain ? args.gain : args.src,
                    thread_index() + (args.gain ? 0 : BLOCK));

  const ProductJob &job = job_of(args.jobs, block);
  u32 outputs = job.paired ? 1 : 2, first = (block - job.first_block) * args.block_groups * outputs;
  u32 columns = least(args.block_groups * outputs, job.columns - first);
  u32 groups = job.paired ? columns : (columns + 1) / 2, units = args.depth / W::WEIGHTS;
  u32 lanes = 1 << args.lanes_shift, lane = thread_index() & (lanes - 1);
  u32 group = thread_index() >> args.lanes_shift, teams = BLOCK >> args.lanes_shift;

  PassingPlanes planes[2] = {{job.weights[0]}, {job.weights[1]}};
  W held[AHEAD][2] = {};
  auto load = [&](u32 slot, u32 group, u32 at) {
    u32 column = first + group * outputs;
    if (group < groups && at < units) {
      held[slot][0].load(planes[0], column * job.pitch + at);
      held[slot][1].load(planes[1], least(column + outputs - 1, job.columns - 1) * job.pitch + at);
    }
  };
  UNROLL
  for (u32 slot = 0; slot < AHEAD; slot++)
    load(slot, group, slot * lanes + lane);
  stage_row<W>(args, first_run, second_run);
  Terms<1> terms = load_terms<1>(job, {0}, first + least(thread_index(), columns - 1));

  // A wave's teams go on together, because they exchange sums together.
  u32 earlier_teams = thread_index() % WAVE >> args.lanes_shift;
  Values<2> sums = {};
  ROLLED
  for (u32 start = 0; group - earlier_teams < groups;) {
    bool is_last = start + AHEAD * lanes >= units;
    u32 next_start = is_last ? 0 : start + AHEAD * lanes, next_group = group + is_last * teams;
    UNROLL
    for (u32 slot = 0; slot < AHEAD; slot++) {
      if (u32 at = start + slot * lanes + lane; at < units)
        update(sums, [&](u32 c) { return held[slot][c].add_product(args.depth, at, sums[c]); });
      load(slot, next_group, next_start + slot * lanes + lane);
    }
    if (is_last) {
      sums = reduce_in_wave(sums, lanes, Each<Plus>{});
      if (lane == 0 && group < groups)
        products[group] = sums;
      sums = {};
    }
    start = next_start, group = next_group;
  }
  barrier();
  if (u32 column = thread_index(); column < columns) {
    Values<2> both = products[job.paired ? column : column / 2];
    both[0] = !job.paired && column % 2 ? +both[1] : +both[0];
    f32 result = run_epilogue(job, args.dtype, both, terms)[0];
    with_float_type(job.dst_type, [&](auto type) {
      typed<decltype(type)>(job.dst)[first + column] = narrow<decltype(type)>(result);
    });
  }
}

template <Quantized FORMAT, class> DEVICE void quantized_vector(const VectorArgs &args, u32 block) {
  multiply_vector<QuantizedUnit<Unit<FORMAT>>>(args, block);
}

template <FloatVector, class T> DEVICE void float_vector(const VectorArgs &args, u32 block) {
  multiply_vector<FloatUnit<T>>(args, block);
}
