// A non-temporal load, and one under a condition.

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

// Calls `load(index)` if it is wanted. A wait counts the loads that were issued after the one that
// it is for, so it must take every load under a condition for not issued, and wait for them all. So
// here the load is always issued, and if need be reads element 0.
template <class F> DEVICE void load_if(bool is_wanted, u32 index, F load) {
  load(is_wanted ? index : 0);
}
