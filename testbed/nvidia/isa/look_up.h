// Four nibbles as indices into a table of 16 bytes: the low or the high one of each byte of `word`.

DEVICE u32 permute(u32 early, u32 late, u32 nibbles) {
  u32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(early), "r"(late), "r"(nibbles));
  return bytes;
}

// A permute takes its places from four neighbouring nibbles, so the low and the high ones share all
// but the last. Its byte is not the table's where a nibble's top bit is set.
DEVICE u32 look_up_nibbles(const u32 (&table)[4], u32 word, u32 is_high) {
  u32 flipped = word ^ 0x88888888, halves = (word >> 1 & 0x44444444) | 0x32103210;
  auto four = [&](u32 shift) {
    return permute(permute(table[0], table[1], word >> shift),
                   permute(table[2], table[3], flipped >> shift), halves >> shift);
  };
  return permute(four(0), four(16), 0x6420 + is_high * 0x1111);
}
