// Activations on their way to shared memory, with an RMS norm if there is a gain. Each block does
// this for itself while its first weights are in flight, which costs less than a launch.

#include "matmul/gemv_lines.h"
#include "prelude/tile_chain.h"

template <class W> struct RowStager {
  // A run of a row as it was loaded. Converting it would wait for the load.
  struct RawRun {
    Bytes parts[4] = {};
  };

  const LinearArgs &args;
  // The elements, and where they start in `args.src`.
  u32 depth, first_run;

  DEVICE RawRun load(Address from, u32 run) const {
    bool is_wide = DType(args.dtype) == DType::F32;
    RawRun raw;
    UNROLL
    for (u32 part = 0; part < 4; part++)
      load_if((run < depth / RUN) & (part < 2 || is_wide),
              (first_run + run) * (is_wide ? 4 : 2) + part,
              [&](u32 at) { raw.parts[part] = typed<Bytes>(from)[at]; });
    return raw;
  }

  DEVICE Values<RUN> values(const RawRun &raw) const {
    Values<RUN> x;
    with_float_type(args.dtype, [&](auto type) {
      using P = Vector<decltype(type), VECTOR_SIZE<decltype(type)>>;
      constexpr u32 N = VECTOR_SIZE<decltype(type)>;
      update(x, [&](u32 i) { return bit_cast<P>(raw.parts[i / N]).wide(i % N); });
    });
    return x;
  }

  DEVICE f32 shrink_for(const RawRun &first) const {
    f32 squares = 0;
    ROLLED
    for (u32 run = thread_index(); run < depth / RUN; run += BLOCK) {
      Values<RUN> x = values(run < BLOCK ? first : load(args.src, run));
      UNROLL
      for (u32 i = 0; i < RUN; i++)
        squares = fma(x[i], x[i], squares);
    }
    return 1 / sqrt(reduce_along<BLOCK>(squares, BLOCK, Plus{}) / depth + args.epsilon);
  }

  // Calls `start_weights` once its own first loads are in flight.
  template <class F> DEVICE void operator()(W, F start_weights) const {
    // The thread's first run, and its gain or with no norm its next run.
    RawRun first = load(args.src, thread_index());
    RawRun second = load(args.gain ? args.gain : args.src, thread_index() + !args.gain * BLOCK);
    // Weights between the parts of a run would push its cache line out of a small L1.
    keep_order();
    start_weights();
    f32 shrink = args.gain ? shrink_for(first) : 0;
    ROLLED
    for (u32 run = thread_index(); run < depth / RUN; run += BLOCK) {
      Values<RUN> x = values(first);
      if (args.gain) {
        Values<RUN> gain = values(second);
        update(x, [&](u32 i) { return x[i] * shrink * gain[i]; });
        round_to(args.dtype, x);
      }
      if (run - thread_index() + BLOCK < depth / RUN) {
        first = args.gain ? load(args.src, run + BLOCK) : second;
        second = load(args.gain ? args.gain : args.src, run + (args.gain ? 1 : 2) * BLOCK);
      }
      W::stage(depth, run * RUN, x, true);
    }
    // A load that nothing used would be waited for in each trip of the loop that follows.
    arrive(first);
    arrive(second);
  }
};
