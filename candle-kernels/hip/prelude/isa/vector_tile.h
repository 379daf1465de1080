// VectorTile<T> on WMMA and MFMA. On CDNA a vector feeds several instructions.

template <class T> struct VectorTile<T, When<has_matrix_cores<T>>> {
  using Operand = typename Tile<T>::Left;
  static constexpr u32 OWN = sizeof(Operand) > 16 ? 2 : 1, LEFT_LINES = 1, RIGHT_LINES = 1;
  static constexpr u32 PARTS = OWN * 16 / sizeof(Operand);
  static constexpr u32 VECTORS = PARTS * Tile<T>::DEPTH / VECTOR_SIZE<T>;
  using Left = Array<DepthVector<T>, OWN>;
  using Right = Left;

  static DEVICE u32 left_line(u32) { return lane_index() % TILE; }
  static DEVICE u32 right_line(u32) { return lane_index() % TILE; }
  static DEVICE u32 first_vector(bool) { return lane_index() / TILE * OWN % VECTORS; }
  static DEVICE DepthVector<T> read(const DepthVector<T> *from) { return *from; }

  static DEVICE void multiply_add(TileSums<T> &sums, const Left &left, const Right &right) {
#if defined(__gfx950__) && __has_builtin(__builtin_amdgcn_mfma_f32_16x16x32_bf16)
    if constexpr (is_half<T>) {
      using Deep = ExtVector<Choose<same<T, f16>, _Float16, __bf16>, 8>;
      auto before = bit_cast<typename Tile<T>::Sums>(sums);
      Deep a = bit_cast<Deep>(left), b = bit_cast<Deep>(right);
      if constexpr (same<T, f16>)
        sums = bit_cast<TileSums<T>>(__builtin_amdgcn_mfma_f32_16x16x32_f16(a, b, before, 0, 0, 0));
      else
        sums =
            bit_cast<TileSums<T>>(__builtin_amdgcn_mfma_f32_16x16x32_bf16(a, b, before, 0, 0, 0));
      return;
    }
#endif
    using Parts = Array<Operand, PARTS>;
    UNROLL
    for (u32 i = 0; i < PARTS; i++)
      Tile<T>::multiply_add(sums, bit_cast<Parts>(left)[i], bit_cast<Parts>(right)[i]);
  }

  static DEVICE void finish_here(TileSums<T> &sums) {
#if !defined(__gfx908__)
    auto vector = bit_cast<typename Tile<T>::Sums>(sums);
    asm volatile("" : "+v"(vector));
    sums = bit_cast<TileSums<T>>(vector);
#endif
  }
};
