// For files whose kernels hide latency with loads in flight, not with many waves. Told nothing,
// nvcc gives them too few registers for those loads, or too many for a second block on the unit.

#include "prelude/target.h"

#if defined(__CUDACC__)
#undef KERNEL
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 2)
#endif
