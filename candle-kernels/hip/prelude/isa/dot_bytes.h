// The dot product of four signed bytes, by one instruction where the target has it.

DEVICE i32 dot_bytes(u32 a, u32 b, i32 sum) {
#if __has_builtin(__builtin_amdgcn_sudot4)
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif __has_builtin(__builtin_amdgcn_sdot4)
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
  UNROLL
  for (u32 shift = 0; shift < 32; shift += 8)
    sum += (i32(a << shift) >> 24) * (i32(b << shift) >> 24);
  return sum;
#endif
}
