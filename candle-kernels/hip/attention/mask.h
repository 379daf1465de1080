// Reading the masks and biases of the scores.

#include "attention/sequence.h"

template <class T> DEVICE f32 replacement_of(const ScoreMask &mask) {
  if (!mask.fill)
    return lowest<f32>();
  return DType(mask.fill_type) == DType::F32 ? *typed<f32>(mask.fill) : widen(*typed<T>(mask.fill));
}

template <bool SPLIT> DEVICE u32 key_offset(const ScoreMask &mask, u32 key) {
  u32 column = SPLIT ? divmod(key, mask.key_columns) : 0;
  return key * mask.key_strides[0] + column * mask.key_strides[1];
}

template <class Element>
DEVICE f32 masked(const ScoreMask &mask, Element element, f32 replacement, f32 score) {
  if constexpr (is_float<Element>)
    return score + widen(element);
  else
    return (element == 0) == bool(mask.hides_zeros) ? replacement : score;
}

// Calls `use` with a value of a type that serves for the mask's, in attention of type T.
template <class T, class F> DEVICE void with_mask_type(const ScoreMask &mask, F use) {
  switch (DType(mask.dtype)) {
  case DType::U8: return use(u8());
  case DType::U32:
  case DType::I32: return use(u32());
  case DType::I64: return use(i64());
  default: return is_half<T> && DType(mask.dtype) == DType::F32 ? use(f32()) : use(T());
  }
}
