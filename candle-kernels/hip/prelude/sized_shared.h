// Shared memory whose size the launch gives.

#include "prelude/vector.h"

extern SHARED Vector<u32, 4> sized_shared[];

template <class T> DEVICE T *shared_at(u32 bytes) {
  return reinterpret_cast<T *>(reinterpret_cast<char *>(sized_shared) + bytes);
}
