// A non-temporal load.

template <class T> DEVICE T load_once(const T *from) {
// Not on RDNA, where the hint would also keep a small model out of the Infinity Cache.
#if defined(__GFX9__)
  if constexpr (sizeof(T) == 16) {
    using Words = u32 __attribute__((ext_vector_type(4)));
    return bit_cast<T>(__builtin_nontemporal_load(reinterpret_cast<const Words *>(from)));
  }
#endif
  return *from;
}
