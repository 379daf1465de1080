// Loads of what a kernel reads once and does not write, such as the weights in decoding. They
// keep out of the caches, which leaves those to what is read again.

#include "prelude/vector.h"

template <class T> DEVICE T load_once(const T *from) {
#if defined(__CUDACC__)
  if constexpr (sizeof(T) == 16) {
    Array<u32, 4> words;
    asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "l"(from));
    return bit_cast<T>(words);
  }
// Not on RDNA, where the hint would also keep a small model out of the Infinity Cache.
#elif defined(__GFX9__)
  if constexpr (sizeof(T) == 16) {
    using Words = u32 __attribute__((ext_vector_type(4)));
    return bit_cast<T>(__builtin_nontemporal_load(reinterpret_cast<const Words *>(from)));
  }
#endif
  return *from;
}

template <class P, class T> DEVICE P vector_once(const T *from) {
  return load_once(reinterpret_cast<const P *>(from));
}
