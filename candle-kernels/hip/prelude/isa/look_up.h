// Four nibbles as indices into a table of 16 bytes: the low or the high one of each byte of `word`.

DEVICE u32 look_up_nibbles(const u32 (&table)[4], u32 word, u32 is_high) {
  // A permute picks among eight bytes, so both halves of the table are read, and a third chooses.
  u32 nibbles = word >> 4 * is_high, places = nibbles & 0x07070707;
  u32 early = __builtin_amdgcn_perm(table[1], table[0], places);
  u32 late = __builtin_amdgcn_perm(table[3], table[2], places);
  return __builtin_amdgcn_perm(late, early, (nibbles >> 1 & 0x04040404) | 0x03020100);
}
