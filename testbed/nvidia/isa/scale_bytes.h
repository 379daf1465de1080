// `scale * byte + offset` for four bytes, each rounded once to f16.

template <bool SIGNED> struct ByteScaler {
  // A byte is set among the bits of this power of two, because converting an integer is many times
  // slower. The unsigned ones are under 128.
  static constexpr f32 POWER = SIGNED ? 32768 : 128;
  f32 scale, offset;

  DEVICE ByteScaler(f32 scale, f32 offset)
      : scale(scale), offset(fma(SIGNED ? -(POWER + 128) : -POWER, scale, offset)) {}

  // From the bytes `first` and `first + 1`.
  DEVICE u32 pair(u32 word, u32 first) const {
    auto scaled = [&](u32 i) {
      u32 picks = SIGNED ? 0x3240 + (i << 4) : 0x3410 + (i << 8);
      u32 lifted = __byte_perm(bit_cast<u32>(+POWER), SIGNED ? word ^ 0x80808080 : word, picks);
      return fma(bit_cast<f32>(lifted), scale, offset);
    };
    return to_f16_pair(scaled(first), scaled(first + 1));
  }
};
