// A convolution's weights, in the order in which the implicit GEMMs go through their depth.

#include "conv/phase.h"
#include "prelude/vector.h"

// A thread writes a vector of input channels, for one phase, output channel and tap.
template <ConvWeights ORDER, class T>
DEVICE void conv_weights(const ConvWeightsArgs &args, u32 block) {
  constexpr u32 N = VECTOR_SIZE<T>;
  const ImplicitConvArgs &conv = args.conv;
  u32 index = block * BLOCK + thread_index();
  u32 vector = divmod(index, args.row_vectors), output = divmod(index, args.out_channels);
  u32 group = divmod(index, args.groups);
  if (index >= conv.phases.value)
    return;
  Phases phases(conv, index);
  u32 taps = phases.taps(), tap, channel;
  if constexpr (ORDER == ConvWeights::ByTap) {
    channel = divmod(tap = vector, conv.channel_vectors) * N;
  } else {
    tap = vector / SLICE_VECTORS % taps;
    channel = (vector / SLICE_VECTORS / taps * SLICE_VECTORS + vector % SLICE_VECTORS) * N;
  }
  const u32 *strides = args.strides;
  const T *from = typed<T>(args.src);
  if (tap < taps)
    from += group * strides[0] + output * strides[1] +
            phases.down.tap(tap / phases.across.taps) * strides[3] +
            phases.across.tap(tap % phases.across.taps) * strides[4];
  auto *line = weights_at<Vector<T, N>>(conv, index, group * conv.out_channels + output);
  Vector<T, N>::of([&](u32 i) {
    T weight = from[least(channel + i, conv.in_channels - 1) * strides[2]];
    return (tap < taps) & (channel + i < conv.in_channels) ? weight : T(0);
  }).store(line + vector / SLICE_VECTORS * conv.weight_strides[1] + vector % SLICE_VECTORS);
}
