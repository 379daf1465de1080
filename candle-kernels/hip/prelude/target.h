// The basic types, and the math library. The files of `isa` hold all that differs by target; each
// is included at one place, and includes nothing.
// No HIP or C++ header is included, here or anywhere.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
using Address = void *;

#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define ROLLED UNROLL_BY(1)

#include "prelude/isa/intrinsics.h"

#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
LIBRARY_FUNCTION(ceil, ONE, x)
LIBRARY_FUNCTION(cos, ONE, x)
LIBRARY_FUNCTION(erf, ONE, x)
LIBRARY_FUNCTION(erfc, ONE, x)
LIBRARY_FUNCTION(exp, ONE, x)
LIBRARY_FUNCTION(fabs, ONE, x)
LIBRARY_FUNCTION(floor, ONE, x)
LIBRARY_FUNCTION(log, ONE, x)
LIBRARY_FUNCTION(rint, ONE, x)
LIBRARY_FUNCTION(round, ONE, x)
LIBRARY_FUNCTION(sin, ONE, x)
LIBRARY_FUNCTION(sqrt, ONE, x)
LIBRARY_FUNCTION(tanh, ONE, x)
LIBRARY_FUNCTION(fmax, TWO, x, y)
LIBRARY_FUNCTION(pow, TWO, x, y)
LIBRARY_FUNCTION(fma, THREE, x, y, z)
