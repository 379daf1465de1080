// Loads of what a kernel reads once and does not write, such as the weights in decoding. They
// keep out of the caches, which leaves those to what is read again.

#include "prelude/vector.h"

#include "prelude/isa/load_once.h"

template <class P, class T> DEVICE P vector_once(const T *from) {
  return load_once(reinterpret_cast<const P *>(from));
}
