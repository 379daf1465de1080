// A warp tile is the queries of one wave, with their outputs, both in registers. There are three
// kinds with one interface: for halves and for f32 on matrix cores, and in plain arithmetic.
//
// A warp tile takes STEP keys at a time. Each lane gets ITEMS of their scores: `owner(item)` says
// for which of the lane's OWNED rows, and `lane_key() + key(item)` for which key.
//
// `load_queries` and `for_each_output` are given something for each of the lane's rows, such as
// where it lies, and hand their callback the one for the row that a vector belongs to.

#include "attention/matrix_tile.h"
#include "attention/plain_tile.h"

template <class P>
using WarpTileOf =
    Choose<has_tile_chain<typename P::T>, HalfWarpTile<P>,
           Choose<has_matrix_cores<typename P::T>, FloatWarpTile<P>, PlainWarpTile<P>>>;
