// GEMM with quantized weights by dot products of bytes, for GPUs that have those and no matrix
// cores. CUDA counterpart: mmq_gguf/.
//
// A line's slice of 32 elements takes the room of 32 halves: a vector of signed bytes for each run,
// and then one with each run's two factors. Those are a scale and an offset for weights, and a
// scale and a scaled sum for activations, whose two runs have the same scale.

#include "quant/q8_block.h"
#include "quant/weight_stager.h"

// Stands for the elements of such slices, with weights in units of U.
template <class U> struct Int8 { u16 room; };
template <class U> constexpr bool is_small_float<Int8<U>> = true;

// An integer below 2^22 that is added to the bits of this float is added to its value. That saves a
// conversion for each sum, since an FMA can take the float away again.
constexpr f32 BIAS = 0x1.8p23f;

template <class U> struct VectorTile<Int8<U>> {
  using Lanes = Tile<Int8<U>>;
  using Line = DepthVector<Int8<U>>;
  static constexpr u32 VECTORS = SLICE_VECTORS, OWN = 3;
  static constexpr u32 LEFT_LINES = Lanes::ROWS, RIGHT_LINES = Lanes::COLUMNS;
  using Left = Array<Line, LEFT_LINES * OWN>;
  using Right = Array<Line, RIGHT_LINES * OWN>;

  static DEVICE u32 left_line(u32 i) { return Lanes::row(i * RIGHT_LINES); }
  static DEVICE u32 right_line(u32 i) { return Lanes::column(i); }
  static DEVICE u32 first_vector(bool) { return 0; }
  static DEVICE Line read(const Line *from) { return *from; }

  static DEVICE f32 add_product(const Line *x, const Line *weights, f32 sum) {
    constexpr u32 TOGETHER = U::SCALES_EACH_RUN ? 1 : 2;
    auto factor = [](const Line *of, u32 run, u32 i) {
      return bit_cast<f32>(of[2].words[2 * run + i]);
    };
    UNROLL
    for (u32 run = 0; run < 2; run += TOGETHER) {
      i32 biased = bit_cast<i32>(+BIAS);
      UNROLL
      for (u32 i = 4 * run; i < 4 * (run + TOGETHER); i++)
        biased = dot_bytes(x[i / 4].words[i % 4], weights[i / 4].words[i % 4], biased);
      f32 scale = factor(weights, run, 0);
      sum = fma(fma(bit_cast<f32>(biased), scale, scale * -BIAS), factor(x, 0, 0), sum);
      if constexpr (U::OFFSET && !U::ZERO) {
        f32 total = TOGETHER == 2 ? factor(x, 0, 1) + factor(x, 1, 1) : factor(x, run, 1);
        sum = fma(factor(weights, run, 1), total, sum);
      }
    }
    return sum;
  }

  static DEVICE void multiply_add(TileSums<Int8<U>> &sums, const Left &left, const Right &right) {
    UNROLL
    for (u32 item = 0; item < TILE_ITEMS; item++)
      sums[item] = add_product(&left[item / RIGHT_LINES * OWN], &right[item % RIGHT_LINES * OWN],
                               sums[item]);
  }

  static DEVICE void finish_here(TileSums<Int8<U>> &sums) { arrive(sums); }
};

// With more slices at a time, the unrolled loop would not fit the instruction cache.
template <class U, u32 LINES> struct Int8Stager : WeightFetcher<U, LINES, 4> {
  using Base = WeightFetcher<U, LINES, 4>;
  using Base::Base;
  static_assert(Base::COUNT == 1);

  DEVICE void place_run(Slice<Int8<U>, LINES> &to, u32 side, u32 fetched, u32 at) const {
    Run run = this->run_at(0, fetched, at);
    f32 gain = this->gain_at(fetched, at);
    // It takes ZERO from each byte, with no borrow from the next.
    auto centred = [&](u32 i) {
      return (run.bytes[i] + (128 - U::ZERO) * 0x01010101) ^ 0x80808080;
    };
    (U::ZERO ? Bytes::of(centred) : run.bytes).store(&to.at(Base::line(0), side, 0));
    // With 22 bits, a scale's product with BIAS is exact. Only Q8K's have more.
    f32 scale = bit_cast<f32>(bit_cast<u32>(run.scale * gain) & ~3u);
    reinterpret_cast<Q8Factors *>(&to.at(Base::line(0), 2, 0))[side] =
        Q8Factors::of([&](u32 i) { return i ? run.offset * gain : scale; });
  }

  DEVICE void place(Slice<Int8<U>, LINES> &to, u32 slice, u32 held_at) const {
    if constexpr (!Base::HOLDS_WHOLE_SLICES) {
      place_run(to, Base::side(), slice - held_at, held_at * 2);
    } else if (Base::side() == held_at % 2) {
      place_run(to, 0, slice - held_at, held_at / 2 * 4);
      place_run(to, 1, slice - held_at, held_at / 2 * 4 + 1);
    }
  }
};

template <class U, u32 ROWS> DEVICE void qgemm_int8(const GroupedMatmulArgs &args, u64 block) {
  sliced_gemm<Int8<U>, ROWS, 128, Int8Stager<U, 128>>(args, block);
}

template <Quantized FORMAT, class>
DEVICE void qgemm_int8_32x128(const GroupedMatmulArgs &args, u64 block) {
  qgemm_int8<Unit<FORMAT>, 32>(args, block);
}

template <Quantized FORMAT, class>
DEVICE void qgemm_int8_64x128(const GroupedMatmulArgs &args, u64 block) {
  qgemm_int8<Unit<FORMAT>, 64>(args, block);
}
