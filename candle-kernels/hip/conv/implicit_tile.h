// A block's part of a convolution as a GEMM: some output channels, which are the rows, at
// CONV_TILE_PIXELS pixels of one phase.
//
// The images are cut into strips of columns. A tile has consecutive pixels of one strip, which runs
// row by row and on through the batch.

#include "conv/output.h"
#include "conv/phase.h"
#include "matmul/stagers.h"

struct Pixel {
  u32 image, row, column;
};

template <class T, u32 TILE_ROWS> struct ImplicitTile {
  static constexpr u32 ROWS = TILE_ROWS;
  using Tiles = BlockTile<T, ROWS, CONV_TILE_PIXELS>;
  const ImplicitConvArgs &args;
  u32 first_channel;
  // What remains of the block's number, and in the end its group.
  u32 group;
  Phases phases{args, divmod(group, args.phases)};
  u32 first_pixel = divmod(group, args.pixel_tiles) * CONV_TILE_PIXELS;
  u32 first_column = divmod(group, args.strips) * args.strip_width.value;

  DEVICE u32 channels() const { return least(ROWS, args.out_channels - first_channel); }
  DEVICE u32 first_output() const { return group * args.out_channels + first_channel; }
  DEVICE u32 depth_vectors() const { return phases.taps() * args.channel_vectors.value; }

  // Past the strip's end it gives the last pixel.
  DEVICE Pixel pixel(u32 index) const {
    u32 image = least(first_pixel + index, args.strip_pixels - 1);
    u32 column = divmod(image, args.strip_width), row = divmod(image, args.strip_rows);
    return {image, row, first_column + column};
  }

  DEVICE auto weights() const {
    auto start = [&](u32 row) {
      return weights_at<DepthVector<T>>(args, phases.index,
                                        first_output() + least(row, channels() - 1));
    };
    return SliceStager<T, ROWS>(start, args.weight_strides[1], args.weight_slices);
  }

  DEVICE const T *group_input() const {
    return typed<T>(args.src) + group * args.in_channels * args.src_strides[1];
  }

  // From the channels `first` and those after it. Past the group's last, that one is read again.
  template <class Word, u32 COUNT> DEVICE void load(Word (&to)[COUNT], u32 first, u32 bytes) const {
    u32 last = args.in_channels - 1, step = args.src_strides[1] * sizeof(T);
    const char *start = reinterpret_cast<const char *>(group_input());
    UNROLL
    for (u32 i = 0; i < COUNT; i++)
      to[i] = *reinterpret_cast<const Word *>(start + (least(first + i, last) * step + bytes));
  }

  DEVICE u32 input_bytes(u32 image, u32 row, u32 column) const {
    const u32 *strides = args.src_strides;
    return (image * strides[0] + row * strides[2] + column * strides[3]) * sizeof(T);
  }

  // Keeps those of the channels from `first` on that exist.
  DEVICE DepthVector<T> real_channels(u32 first, DepthVector<T> vector) const {
    u32 left = args.in_channels - least(first, args.in_channels);
    UNROLL
    for (u32 i = 0, per_word = 4 / sizeof(T); i < 4; i++)
      vector.words[i] &= left >= (i + 1) * per_word ? ~0u : left > i * per_word ? 0xffff : 0;
    return vector;
  }

  struct Result {
    typename Tiles::Sums sums;
    ChannelTerms terms[MAX_CONV_CHANNEL_STEPS][ROWS];
  };

  DEVICE void store(const Tiles &tiles, Result &shared) const {
    constexpr u32 COUNT = Tiles::ROWS_AT_ONCE;
    const ConvOutput &output = args.output;
    auto channel = [&](u32 row) { return first_output() + least(row, channels() - 1); };
    barrier();
    if (thread_index() < ROWS) {
      UNROLL
      for (u32 s = 0; s < MAX_CONV_CHANNEL_STEPS; s++)
        if (s < output.channel_step_count)
          shared.terms[s][thread_index()] =
              terms_of(output.channel_steps[s], channel(thread_index()));
    }

    // Of the thread's pixels in channel 0 of the result, and of the other operand.
    u32 places[QUAD], other_places[QUAD];
    bool is_real[QUAD], is_vector = output.pixels % QUAD == 0;
    UNROLL
    for (u32 j = 0; j < QUAD; j++) {
      Pixel own = pixel(Tiles::quad_column() + j);
      u32 row = phases.down.output(own.row), column = phases.across.output(own.column);
      is_real[j] = (first_pixel + Tiles::quad_column() + j < args.strip_pixels) &
                   (row < args.height.output.value) & (column < args.width.output.value);
      u32 at = is_real[j] ? row * args.width.output.value + column : 0;
      places[j] = own.image * output.channels * output.pixels + at;
      other_places[j] = own.image * output.other_strides[0] + at * output.other_strides[2];
      is_vector &= is_real[j] & (places[j] == places[0] / QUAD * QUAD + j);
    }

    tiles.for_each_quads(shared.sums, channels(), [&](u32 first, const Values<COUNT * QUAD> &sums) {
      auto row = [&](u32 i) { return first + i * Tiles::ROW_STEP; };
      Vector<T, QUAD> others[COUNT] = {};
      auto other_line = [&](u32 i) {
        return typed<T>(output.other) + channel(row(i)) * output.other_strides[1];
      };
      if (output.other_has_quads && is_vector) {
        UNROLL
        for (u32 i = 0; i < COUNT; i++)
          others[i] = others[i].load(other_line(i) + other_places[0]);
      } else if (output.other) {
        UNROLL
        for (u32 i = 0; i < COUNT; i++)
          others[i] = others[i].of([&](u32 j) { return other_line(i)[other_places[j]]; });
      }
      auto results = run_epilogue<T, QUAD>(
          output, sums, [&](u32 step, u32 i) { return shared.terms[step][row(i)]; },
          [&](u32 i) { return others[i / QUAD].wide(i % QUAD); });
      auto store_rows = [&](auto store) {
        UNROLL
        for (u32 i = 0; i < COUNT; i++)
          if (row(i) < channels())
            store(Vector<T, QUAD>::rounded([&](u32 j) { return results[i * QUAD + j]; }),
                  typed<T>(output.dst) + (first_output() + row(i)) * output.pixels);
      };
      if (is_vector)
        return store_rows([&](Vector<T, QUAD> quad, T *line) { quad.store(line + places[0]); });
      store_rows([&](Vector<T, QUAD> quad, T *line) {
        UNROLL
        for (u32 j = 0; j < QUAD; j++)
          if (is_real[j])
            line[places[j]] = quad[j];
      });
    });
  }
};

// Calls `run(tile)` for a block of CHANNELS. With no matrix cores, halves are widened in registers,
// which leaves room for the sums of only half of the largest.
template <class T, u32 CHANNELS, class F>
DEVICE void for_each_tile(const ImplicitConvArgs &args, u32 block, F run) {
  constexpr u32 ROWS = CHANNELS > 80 && is_half<T> && !has_matrix_cores<T> ? 64 : CHANNELS;
  u32 first = divmod(block, args.channel_tiles) * CHANNELS;
  ROLLED
  for (u32 part = 0; part < CHANNELS; part += ROWS) {
    if (part > 0 && first + part >= args.out_channels)
      return;
    if (part > 0)
      barrier();
    u32 rest = ROWS < CHANNELS ? as_scalar(computed_here(block)) : block;
    run(ImplicitTile<T, ROWS>{args, first + part, rest});
  }
}

// For the kernels whose pixels come through a stager of `BlockGemm`.
template <class T, u32 ROWS, class Stager>
DEVICE void implicit_gemm(const ImplicitTile<T, ROWS> &tile, Stager pixels) {
  using Product = BlockGemm<T, ROWS, CONV_TILE_PIXELS>;
  SHARED union {
    typename Product::Shared product;
    typename ImplicitTile<T, ROWS>::Result result;
  } shared;
  Product product;
  product.run(shared.product, tile.weights(), pixels,
              (tile.depth_vectors() + SLICE_VECTORS - 1) / SLICE_VECTORS);
  tile.store(product, shared.result);
}
