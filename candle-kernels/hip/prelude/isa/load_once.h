// A non-temporal load, one under a condition, and an early one of a kernel's arguments.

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

// Reads a word of each cache line of these arguments at once. They may lie in the host's memory,
// where each line that is first read later would be another trip across the bus.
template <class Args> DEVICE void request_arguments(const Args &args) {
  constexpr u32 WORDS = sizeof(Args) / 4, LINE = 16;
  const u32 *words = reinterpret_cast<const u32 *>(&args);
  u32 all = words[WORDS - 1];
  UNROLL
  for (u32 i = 0; i < WORDS; i += LINE)
    all |= words[i];
  asm volatile("" : : "s"(all));
}
