// GGML's block formats. CUDA counterpart: the block types of quantized.cu.
//
// The host stores each field of the blocks as a plane of its own, so that loads are wide and
// aligned. Plane 0 holds the low bits of the weights. A unit is 16 bytes of it, and gives RUNS
// runs of 16 consecutive weights, which lie SPREAD runs apart. `load` reads what a unit needs,
// and `run` decodes one of its runs.

#include "prelude/index.h"
#include "prelude/vector.h"

#include "prelude/isa/look_up.h"
#include "prelude/isa/scale_bytes.h"

constexpr u32 RUN = 16;
using Bytes = Vector<u32, 4>;

// A weight is `scale * byte + offset`.
struct Run {
  Bytes bytes;
  f32 scale, offset;
};

template <class T> DEVICE T field(const Planes &planes, u32 plane, u32 index) {
  return typed<T>(planes.starts[plane])[index];
}

DEVICE f32 low_half(u32 pair) { return from_f16_bits(pair); }
// The compiler would pack two lines' scales as they are loaded, and so wait for the loads there.
DEVICE f32 lone_half(u32 word) { return low_half(opaque(word)); }
DEVICE f32 high_half(u32 pair) { return from_f16_bits(pair >> 16); }

// BITS bits of each byte, from bit `shift` up.
template <u32 BITS> DEVICE Bytes bit_field(Bytes bytes, u32 shift) {
  return Bytes::of([&](u32 i) { return bytes[i] >> shift & ((1 << BITS) - 1) * 0x01010101u; });
}

template <u32 LOW_BITS> DEVICE Bytes joined(Bytes low, Bytes high) {
  return Bytes::of([&](u32 i) { return low[i] | high[i] << LOW_BITS; });
}

// Sixteen bits, one to a byte.
DEVICE Bytes spread(u32 bits) {
  return Bytes::of([&](u32 i) { return (bits >> 4 * i & 15) * 0x00204081 & 0x01010101; });
}

template <u32 WEIGHT_BITS, u32 BLOCK_WEIGHTS, u32 RUNS_APART> struct Layout {
  static constexpr u32 BITS = WEIGHT_BITS, SPREAD = RUNS_APART;
  static constexpr u32 RUNS = BITS == 8 ? 1 : BITS < 4 ? 4 : 2;
  static constexpr u32 BLOCK_UNITS = BLOCK_WEIGHTS / (RUNS * RUN);
  // Without an offset the bytes are signed. With one they are from 0 to 63.
  static constexpr bool OFFSET = BITS < 8;
  // The byte that stands for zero, where the offset is no more than that.
  static constexpr u32 ZERO = 0;
  // Otherwise each two runs have the same scale and offset.
  static constexpr bool SCALES_EACH_RUN = BITS == 2 || BITS == 3 || BITS == 6;
  static DEVICE u32 run_of(u32 unit, u32 r) {
    return (unit / SPREAD * RUNS + r) * SPREAD + unit % SPREAD;
  }
  static DEVICE u32 unit_of(u32 run) { return run / (SPREAD * RUNS) * SPREAD + run % SPREAD; }
  static DEVICE u32 place_of(u32 run) { return run / SPREAD % RUNS; }
};

// Blocks of 32, with four or five bits a weight and perhaps a minimum.
template <bool FIFTH_BIT, bool MINIMUM> struct SmallBlock : Layout<4 + FIFTH_BIT, 32, 1> {
  static constexpr u32 ZERO = MINIMUM ? 0 : FIFTH_BIT ? 16 : 8;
  Bytes low;
  u32 high, factors;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    low = field<Bytes>(planes, 0, unit);
    high = FIFTH_BIT ? field<u32>(planes, 1, unit) : 0;
    factors = field<Choose<MINIMUM, u32, u16>>(planes, 1 + FIFTH_BIT, unit);
  }

  DEVICE Run run(u32, u32 r) const {
    f32 scale = MINIMUM ? low_half(factors) : lone_half(factors);
    f32 offset = MINIMUM ? high_half(factors) : scale * -f32(ZERO);
    return {joined<4>(bit_field<4>(low, 4 * r), spread(high >> 16 * r)), scale, offset};
  }
};

// A byte a weight, and one scale for UNITS units.
template <class Scale, u32 PLANE, u32 UNITS> struct ByteBlock : Layout<8, UNITS * RUN, 1> {
  Bytes bytes;
  u32 scale;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    bytes = field<Bytes>(planes, 0, unit);
    scale = field<Bits<Scale>>(planes, PLANE, unit / UNITS);
  }

  DEVICE Run run(u32, u32) const {
    return {bytes, is_half<Scale> ? lone_half(scale) : bit_cast<f32>(scale), 0};
  }
};

// Blocks of 256 with four or five bits a weight, and a six-bit scale and minimum for each 32.
template <bool FIFTH_BIT> struct GroupedBlock : Layout<4 + FIFTH_BIT, 256, 2> {
  Bytes low, high, head;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    low = field<Bytes>(planes, 0, unit);
    high = FIFTH_BIT ? field<Bytes>(planes, 1, unit / 8 * 2 + unit % 2) : Bytes{};
    head = field<Bytes>(planes, 1 + FIFTH_BIT, unit / 8);
  }

  DEVICE Run run(u32 unit, u32 r) const {
    // As in `lone_half`.
    Bytes head = Bytes::of([&](u32 i) { return opaque(this->head[i]); });
    // The last four groups keep their low bits in the last word, and the rest in the spare
    // bits of the first four.
    auto six_bits = [&](u32 word, u32 nibble) {
      u32 late = (head[3] >> nibble & 0x0f0f0f0f) | (word >> 2 & 0x30303030);
      return f32((unit & 4 ? late : word) >> (unit & 2) * 8 >> r * 8 & 63);
    };
    Bytes bytes = joined<4>(bit_field<4>(low, 4 * r), bit_field<1>(high, (unit & 6) + r));
    return {bytes, low_half(head[0]) * six_bits(head[1], 0),
            -high_half(head[0]) * six_bits(head[2], 4)};
  }
};

template <Quantized FORMAT> struct Unit;
template <> struct Unit<Quantized::Q4_0> : SmallBlock<false, false> {};
template <> struct Unit<Quantized::Q4_1> : SmallBlock<false, true> {};
template <> struct Unit<Quantized::Q5_0> : SmallBlock<true, false> {};
template <> struct Unit<Quantized::Q5_1> : SmallBlock<true, true> {};
template <> struct Unit<Quantized::Q8_0> : ByteBlock<f16, 1, 2> {};
template <> struct Unit<Quantized::Q8K> : ByteBlock<f32, 2, 16> {};
template <> struct Unit<Quantized::Q4K> : GroupedBlock<false> {};
template <> struct Unit<Quantized::Q5K> : GroupedBlock<true> {};

// Each run has a byte, with its scale and minimum in the two halves.
template <> struct Unit<Quantized::Q2K> : Layout<2, 256, 2> {
  Bytes low;
  u64 scales;
  u32 factors;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    low = field<Bytes>(planes, 0, unit);
    scales = field<u64>(planes, 1, unit / 2);
    factors = field<u32>(planes, 2, unit / 4);
  }

  DEVICE Run run(u32 unit, u32 r) const {
    u32 both = u32(scales >> 16 * r) >> unit % 2 * 8;
    return {bit_field<2>(low, 2 * r), low_half(factors) * (both & 15),
            -high_half(factors) * (both >> 4 & 15)};
  }
};

// Each run has a six-bit scale: low halves in two words, and high bits in a third.
template <> struct Unit<Quantized::Q3K> : Layout<3, 256, 2> {
  static constexpr u32 ZERO = 4;
  Bytes low, high;
  u32 scales[3];
  u32 factor;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    low = field<Bytes>(planes, 0, unit);
    high = field<Bytes>(planes, 1, unit / 4 * 2 + unit % 2);
    UNROLL
    for (u32 i = 0; i < 3; i++)
      scales[i] = field<u32>(planes, 2, unit / 4 * 3 + i);
    factor = field<u16>(planes, 3, unit / 4);
  }

  DEVICE Run run(u32 unit, u32 r) const {
    u32 late = unit & 2, shift = (r % 2 * 2 + unit % 2) * 8 + late * 2;
    u32 six_bits = ((r < 2 ? +scales[0] : +scales[1]) >> shift & 15) |
                   (scales[2] >> (shift + (r & 2)) & 3) << 4;
    f32 scale = lone_half(factor) * (i32(six_bits) - 32);
    return {joined<2>(bit_field<2>(low, 2 * r), bit_field<1>(high, late * 2 + r)), scale,
            scale * -f32(ZERO)};
  }
};

// Each run has a signed byte for a scale.
template <> struct Unit<Quantized::Q6K> : Layout<6, 256, 4> {
  static constexpr u32 ZERO = 32;
  Bytes low, high;
  u64 scales;
  u32 factor;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    low = field<Bytes>(planes, 0, unit);
    high = field<Bytes>(planes, 1, unit / 4 * 2 + unit % 2);
    scales = field<u64>(planes, 2, unit / 4);
    factor = field<u16>(planes, 3, unit / 8);
  }

  DEVICE Run run(u32 unit, u32 r) const {
    f32 scale = lone_half(factor) * (signed char)(u32(scales >> 32 * r) >> unit % 4 * 8);
    return {joined<4>(bit_field<4>(low, 4 * r), bit_field<2>(high, (unit & 2) + 4 * r)), scale,
            scale * -f32(ZERO)};
  }
};

// Four bits a weight, which pick a signed byte from a table.
template <u32 BLOCK_WEIGHTS, bool IS_E2M1> struct CodebookBlock : Layout<4, BLOCK_WEIGHTS, 1> {
  static constexpr bool OFFSET = false;
  Bytes codes;

  DEVICE Run scaled(u32 r, f32 scale) const {
    // From -127 to 113, in steps that grow away from zero.
    constexpr u32 NON_LINEAR[4] = {0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535};
    // Twice the values of that float: 0, 1, 2, 3, 4, 6, 8, 12, and then their negatives.
    constexpr u32 E2M1[4] = {0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc};
    auto level = [&](u32 i) { return look_up_nibbles(IS_E2M1 ? E2M1 : NON_LINEAR, codes[i], r); };
    return {Bytes::of(level), scale, 0};
  }
};

template <> struct Unit<Quantized::IQ4NL> : CodebookBlock<32, false> {
  u32 scale;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    codes = field<Bytes>(planes, 0, unit);
    scale = field<u16>(planes, 1, unit);
  }

  DEVICE Run run(u32, u32 r) const { return scaled(r, lone_half(scale)); }
};

// Each unit has a six-bit scale. The high bits follow the block's own scale, and then the low ones.
template <> struct Unit<Quantized::IQ4XS> : CodebookBlock<256, false> {
  Vector<u32, 2> head;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    codes = field<Bytes>(planes, 0, unit);
    head = field<Vector<u32, 2>>(planes, 1, unit / 8);
  }

  DEVICE Run run(u32 unit, u32 r) const {
    u32 six_bits = (head[1] >> unit % 8 * 4 & 15) | (head[0] >> (12 + unit % 8 * 2) & 0x30);
    return scaled(r, lone_half(head[0]) * (i32(six_bits) - 32));
  }
};

template <> struct Unit<Quantized::MXFP4> : CodebookBlock<32, true> {
  u32 exponent;

  template <class P> DEVICE void load(const P &planes, u32 unit) {
    codes = field<Bytes>(planes, 0, unit);
    exponent = field<u8>(planes, 1, unit);
  }

  // The scale is 2^(exponent - 128), and the two least are subnormal.
  DEVICE Run run(u32, u32 r) const {
    u32 bits = opaque(exponent);
    return scaled(r, bit_cast<f32>(bits < 2 ? (bits + 1) << 21 : (bits - 1) << 23));
  }
};

// Byte i of `word`, as a weight of the run.
template <class U> DEVICE f32 weight(const Run &run, u32 word, u32 i) {
  u8 byte = word >> 8 * i;
  return U::OFFSET ? fma(f32(byte), run.scale, run.offset) : f32((signed char)byte) * run.scale;
}

// The run's weights times `gain`.
template <class U> DEVICE Array<Vector<f16, 8>, 2> as_halves(Run run, f32 gain) {
  ByteScaler<!U::OFFSET> scaler(run.scale * gain, U::OFFSET ? run.offset * gain : 0);
  Array<Vector<f16, 8>, 2> halves;
  UNROLL
  for (u32 i = 0; i < RUN / 2; i++)
    halves[i / 4].words[i % 4] = scaler.pair(run.bytes[i / 2], i % 2 * 2);
  return halves;
}
