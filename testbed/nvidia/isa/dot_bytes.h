// The dot product of four signed bytes.

DEVICE i32 dot_bytes(u32 a, u32 b, i32 sum) { return __dp4a(i32(a), i32(b), sum); }
