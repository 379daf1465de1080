// GEMM of a short prompt or a small batch with quantized weights, and the ops after them.
// CUDA counterpart: mmq_gguf/.

#include "matmul/gemm_small.h"
#include "quant/ggml.h"

// A thread takes one run of each of its lines.
template <class U> struct QuantizedLines {
  static constexpr u32 DEEP = GEMM_SMALL_K<f16>, PER_LINE = DEEP / RUN, STEP = BLOCK / PER_LINE;
  static constexpr u32 COUNT = GEMM_SMALL_TILE / STEP;
  WeightLine lines[COUNT];
  u32 runs, run = 0;
  U units[COUNT] = {};

  static DEVICE u32 line(u32 i) { return thread_index() / PER_LINE + i * STEP; }

  template <class F> DEVICE QuantizedLines(u32 depth, F line_at) : runs(depth / RUN) {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      lines[i] = line_at(line(i));
  }

  DEVICE void fetch(u32 k) {
    run = k / RUN + thread_index() % PER_LINE;
    UNROLL
    for (u32 i = 0; i < COUNT; i++) {
      units[i] = {};
      if (run < runs)
        units[i].load(lines[i].planes, lines[i].first_unit + U::unit_of(run));
    }
  }

  DEVICE void place(f16 *slice) const {
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      store_as_halves(units[i], run, lines[i].planes.gain,
                      slice + line(i) * (DEEP + VECTOR_SIZE<f16>)+thread_index() % PER_LINE * RUN);
  }
};

template <Quantized FORMAT, class> DEVICE void qgemm_small(const GemmSmallArgs &args, u32 block) {
  run_gemm_small<f16, GEMM_SMALL_TILE, QuantizedLines<Unit<FORMAT>>>(args, block);
}
