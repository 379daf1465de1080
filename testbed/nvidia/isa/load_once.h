// A load that keeps out of the L1 cache, and one under a condition.

template <class T> DEVICE T load_once(const T *from) {
  if constexpr (sizeof(T) == 16) {
    Array<u32, 4> words;
    asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "l"(from));
    return bit_cast<T>(words);
  }
  return *from;
}

// Each register knows whether its load has come, so a condition costs nothing.
template <class F> DEVICE void load_if(bool is_wanted, u32 index, F load) {
  if (is_wanted)
    load(index);
}

// They lie in the GPU's own constant bank.
template <class Args> DEVICE void request_arguments(const Args &) {}
