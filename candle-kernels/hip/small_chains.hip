// Independent chains of elementwise ops, each too small to be worth a launch, an element a thread.
// It has no CUDA counterpart.

#include "prelude/index.h"
#include "program.h"

template <SmallChains, class> DEVICE void small_chains(const SmallChainsArgs &args, u32 block) {
  u32 position = peel(block, args.blocks_each) * BLOCK + thread_index();
  const SmallChain &chain = args.chains[block];
  if (position >= chain.count)
    return;
  Array<Values<1>, PROGRAM_INPUTS> inputs = {};
  UNROLL
  for (u32 k = 0; k < PROGRAM_INPUTS; k++)
    if (Cycle input = chain.inputs[k]; input.data)
      with_float_type(input.dtype, [&](auto type) {
        u32 rounds = position;
        inputs[k][0] = widen(typed<decltype(type)>(input.data)[peel(rounds, input.period)]);
      });
  f32 result = run_program(chain.program, inputs)[0];
  with_float_type(chain.dst_type, [&](auto type) {
    typed<decltype(type)>(chain.dst)[position] = narrow<decltype(type)>(result);
  });
}
