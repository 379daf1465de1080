// D = A x B + C in one instruction, on row-major f64 matrices. Each kernel places the elements
// by the formulas that AMD's matrix instruction calculator prints for its instruction.
#include "common.h"

struct Place {
  int lane, item;
};

template <class In, int InItems, class Out, int OutItems, int Size, int Depth>
DEVICE void multiply(const f64 *a, const f64 *b, f64 *c, auto input, auto output, auto product) {
  In x[InItems], y[InItems];
  Out z[OutItems];
#ifdef __GFX11__
  int input_lane = thread() % 16;
#else
  int input_lane = thread();
#endif
  for (int i = 0; i < Size; i++) {
    for (int k = 0; k < Depth; k++)
      if (Place at = input(i, k); at.lane == input_lane) {
        x[at.item] = In(f32(a[i * Depth + k]));
        y[at.item] = In(f32(b[k * Size + i]));
      }
    for (int j = 0; j < Size; j++)
      if (Place at = output(i, j); at.lane == thread())
        z[at.item] = Out(f32(c[i * Size + j]));
  }
  product(x, y, z);
  for (int i = 0; i < Size; i++)
    for (int j = 0; j < Size; j++)
      if (Place at = output(i, j); at.lane == thread())
        c[i * Size + j] = f32(z[at.item]);
}

template <class To> DEVICE To as(const void *items) {
  To value;
  __builtin_memcpy(&value, items, sizeof value);
  return value;
}

#define TILE(name, In, in_items, Out, out_items, size, depth, input, output, ...)                  \
  KERNEL name(const f64 *a, const f64 *b, f64 *c) {                                                \
    multiply<In, in_items, Out, out_items, size, depth>(                                           \
        a, b, c, [](int i, int k) { return Place input; },                                         \
        [](int i, int j) { return Place output; },                                                 \
        [](In *x, In *y, Out *z) {                                                                 \
          auto c = as<Vector<Out, out_items>>(z);                                                  \
          auto d = __VA_ARGS__;                                                                    \
          __builtin_memcpy(z, &d, sizeof d);                                                       \
        });                                                                                        \
  }
#define AT(lane, item)                                                                             \
  { lane, item }
#define BOTH(T, n) as<Vector<T, n>>(x), as<Vector<T, n>>(y)
#define SIGNED(n) true, as<Vector<i32, n>>(x), true, as<Vector<i32, n>>(y)

#if defined(__GFX11__)
#define INPUT AT(i, k)
#define OUTPUT AT(16 * i % 32 + j, i / 2)
TILE(f16_16x16, f16, 16, f32, 8, 16, 16, INPUT, OUTPUT,
     __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(BOTH(f16, 16), c))
TILE(bf16_16x16, bf16, 16, f32, 8, 16, 16, INPUT, OUTPUT,
     __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(BOTH(i16, 16), c))
TILE(i8_16x16, i8, 16, i32, 8, 16, 16, INPUT, OUTPUT,
     __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(SIGNED(4), c, false))
TILE(f16_to_f16, f16, 16, f16, 16, 16, 16, INPUT, AT(16 * i % 32 + j, i / 2 * 2 + 1),
     __builtin_amdgcn_wmma_f16_16x16x16_f16_w32(BOTH(f16, 16), c, true))
#elif defined(__GFX12__)
#define INPUT AT(16 * (k / 4 % 2) + i, 4 * (k / 8) + k % 4)
#define OUTPUT AT(16 * (i / 8) + j, i % 8)
TILE(f16_16x16, f16, 8, f32, 8, 16, 16, INPUT, OUTPUT,
     __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(BOTH(f16, 8), c))
TILE(bf16_16x16, bf16, 8, f32, 8, 16, 16, INPUT, OUTPUT,
     __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(BOTH(i16, 8), c))
TILE(i8_16x16, i8, 8, i32, 8, 16, 16, AT(16 * (k / 8) + i, k % 8), OUTPUT,
     __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(SIGNED(2), c, false))
TILE(f16_to_f16, f16, 8, f16, 8, 16, 16, INPUT, OUTPUT,
     __builtin_amdgcn_wmma_f16_16x16x16_f16_w32_gfx12(BOTH(f16, 8), c))
#else
#define OUTPUT AT(16 * (i / 4) + j, i % 4)
#define OUTPUT_32 AT(32 * (i / 4) % 64 + j, 4 * (i / 8) + i % 4)
TILE(f16_16x16, f16, 4, f32, 4, 16, 16, AT(16 * (k / 4) + i, k % 4), OUTPUT,
     __builtin_amdgcn_mfma_f32_16x16x16f16(BOTH(f16, 4), c, 0, 0, 0))
TILE(bf16_16x16, bf16, 4, f32, 4, 16, 16, AT(16 * (k / 4) + i, k % 4), OUTPUT,
     __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(BOTH(i16, 4), c, 0, 0, 0))
TILE(bf16_32x8, bf16, 4, f32, 16, 32, 8, AT(32 * (k / 4) + i, k % 4), OUTPUT_32,
     __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(BOTH(i16, 4), c, 0, 0, 0))
TILE(f32_16x4, f32, 1, f32, 4, 16, 4, AT(16 * k + i, 0), OUTPUT,
     __builtin_amdgcn_mfma_f32_16x16x4f32(*x, *y, c, 0, 0, 0))
TILE(f32_32x2, f32, 1, f32, 16, 32, 2, AT(32 * k + i, 0), OUTPUT_32,
     __builtin_amdgcn_mfma_f32_32x32x2f32(*x, *y, c, 0, 0, 0))
TILE(f64_16x4, f64, 1, f64, 4, 16, 4, AT(16 * k + i, 0), AT(16 * (i % 4) + j, i / 4),
     __builtin_amdgcn_mfma_f64_16x16x4f64(*x, *y, c, 0, 0, 0))
#ifdef __gfx90a__
TILE(i8_16x16, i8, 4, i32, 4, 16, 16, AT(16 * (k / 4) + i, k % 4), OUTPUT,
     __builtin_amdgcn_mfma_i32_16x16x16i8(as<i32>(x), as<i32>(y), c, 0, 0, 0))
#else
TILE(i8_16x32, i8, 8, i32, 4, 16, 32, AT(16 * (k / 8) + i, k % 8), OUTPUT,
     __builtin_amdgcn_mfma_i32_16x16x32_i8(as<i64>(x), as<i64>(y), c, 0, 0, 0))
#endif
#endif
