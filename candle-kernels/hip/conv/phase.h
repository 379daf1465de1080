// A transposed convolution of stride s is s plain ones along each axis: one for each remainder, or
// phase, of the output's position. Any other has one phase.

#include "prelude/index.h"

// Along one axis. Position p of the phase takes input `p * stride + first_input + i * dilation`
// with the weights of `tap(i)`. Padding wraps around to a value that is out of range.
struct Phase {
  u32 taps, first_tap, tap_step, stride, first_input, first_output, output_step;

  // A transposed window has a stride or a dilation of 1.
  DEVICE Phase(const ConvWindow &window, bool transposed, u32 phase) {
    u32 s = window.stride.value;
    taps = window.taps, first_tap = 0, tap_step = 1, stride = s, first_input = -window.padding;
    first_output = phase, output_step = 1;
    if (!transposed)
      return;
    u32 last_input = phase + window.padding, lowest_tap = divmod(last_input, window.stride);
    taps = window.taps + s - 1 - lowest_tap;
    divmod(taps, window.stride);
    first_tap = lowest_tap + (taps - 1) * s, tap_step = -s, stride = 1, output_step = s;
    first_input = last_input - (taps - 1) * window.dilation;
  }

  DEVICE u32 tap(u32 i) const { return first_tap + i * tap_step; }
  DEVICE u32 output(u32 position) const { return first_output + position * output_step; }
};

struct Phases {
  u32 index;
  Phase down, across;

  DEVICE Phases(const ImplicitConvArgs &args, u32 index)
      : index(index), down(args.height, args.transposed, quotient(index, args.width.stride)),
        across(args.width, args.transposed, index - down.first_output * args.width.stride.value) {}

  static DEVICE u32 quotient(u32 x, const FastDivmod &divisor) { return divmod(x, divisor), x; }
  DEVICE u32 taps() const { return down.taps * across.taps; }
};

// The first vector of an output channel's weights.
template <class V> DEVICE V *weights_at(const ImplicitConvArgs &args, u32 phase, u32 channel) {
  return typed<V>(args.weights) +
         (phase * args.weight_strides[0] + channel * args.weight_strides[2]);
}
