// `scale * byte + offset` for four bytes, each rounded once to f16.

template <bool SIGNED> struct ByteScaler {
  f32 scale, offset;

  // A byte is read as a subnormal f16, which makes it 2^24 times too small.
  DEVICE ByteScaler(f32 scale, f32 offset)
      : scale(scale * 0x1p24f), offset(SIGNED ? fma(-128.0f, scale, offset) : offset) {}

  // From the bytes `first` and `first + 1`. Each takes one mixed-precision instruction.
  DEVICE u32 pair(u32 word, u32 first) const {
    using Pair = _Float16 __attribute__((ext_vector_type(2)));
    u32 picks = 0x0c010c00 + first * 0x00010001;
    Pair bytes = bit_cast<Pair>(__builtin_amdgcn_perm(0, SIGNED ? word ^ 0x80808080 : word, picks));
    auto scaled = [&](f32 byte) { return _Float16(__builtin_fmaf(byte, scale, offset)); };
    _Float16 low = scaled(bytes.x);
    // CDNA's compiler would join the two in a packed f32 FMA, at the price of five conversions.
    asm("" : "+v"(low));
    return bit_cast<u32>(Pair{low, scaled(bytes.y)});
  }
};
