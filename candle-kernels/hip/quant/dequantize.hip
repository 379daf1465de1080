// Whole quantized tensors, or the rows that ids pick, as floats.
// CUDA counterparts: dequantize_block_* and get_rows_* in quantized.cu.

#include "index/ids.h"
#include "prelude/float_type.h"
#include "quant/ggml.h"

// A thread takes half a run.
template <Quantized FORMAT, class> DEVICE void dequantize(const DequantizeArgs &args, u64 block) {
  using U = Unit<FORMAT>;
  u64 part = global_thread(block), source = args.first_part + part;
  if (part >= args.count)
    return;
  if (args.ids) {
    u64 row = part, column = divmod(row, args.row_parts);
    u32 id = typed<u32>(args.ids)[row];
    if (!accept(id, args.check))
      return;
    source = id * args.row_parts.value + column;
  }
  U unit;
  u32 index = source / 2;
  unit.load(args.planes, U::unit_of(index));
  Run run = unit.run(U::unit_of(index), U::place_of(index));
  u32 words[2] = {source % 2 ? run.bytes[2] : run.bytes[0],
                  source % 2 ? run.bytes[3] : run.bytes[1]};
  with_float_type(args.dst_type, [&](auto type) {
    using T = decltype(type);
    UNROLL
    for (u32 first = 0; first < RUN / 2; first += VECTOR_SIZE<T>) {
      auto element = [&](u32 i) { return weight<U>(run, words[(first + i) / 4], i % 4); };
      Vector<T, VECTOR_SIZE<T>>::rounded(element).store(typed<T>(args.dst) + part * (RUN / 2) +
                                                        first);
    }
  });
}
