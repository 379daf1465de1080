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

template <class T, u32 ROWS> struct ImplicitTile {
  using Tiles = BlockTile<T, ROWS, CONV_TILE_PIXELS>;
  const ImplicitConvArgs &args;
  // What remains of the block's number, and in the end its group.
  u32 group;
  u32 first_channel = divmod(group, args.channel_tiles) * ROWS;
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
    u32 first = phases.index * args.output.channels + first_output();
    auto start = [&](u32 row) {
      return typed<T>(args.weights) + u64(first + least(row, channels() - 1)) * args.weight_pitch;
    };
    // A phase with no taps has a vector of zeros.
    u32 vectors = depth_vectors() > 0 ? depth_vectors() : 1;
    return LineStager<T, ROWS, true>(start, 1, vectors * VECTOR_SIZE<T>);
  }

  // Of the group's input. Past its last channel, that one is given again.
  template <class Word> DEVICE Word input(u32 channel, u32 bytes) const {
    channel = group * args.in_channels + least(channel, args.in_channels - 1);
    auto *plane = reinterpret_cast<const char *>(typed<T>(args.src) + channel * args.src_strides[1]);
    return *reinterpret_cast<const Word *>(plane + bytes);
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

  DEVICE void store(const Tiles &tiles, typename Tiles::Sums &shared) const {
    constexpr u32 COUNT = Tiles::ROWS_AT_ONCE, N = COUNT * QUAD;
    const ConvOutput &output = args.output;
    u32 images[QUAD], places[QUAD];
    bool is_real[QUAD], is_vector = output.pixels % QUAD == 0;
    UNROLL
    for (u32 j = 0; j < QUAD; j++) {
      Pixel own = pixel(Tiles::quad_column() + j);
      u32 row = phases.down.output(own.row), column = phases.across.output(own.column);
      is_real[j] = (first_pixel + Tiles::quad_column() + j < args.strip_pixels) &
                   (row < args.height.output.value) & (column < args.width.output.value);
      images[j] = own.image, places[j] = is_real[j] ? row * args.width.output.value + column : 0;
      is_vector &= is_real[j] & (places[j] == places[0] / QUAD * QUAD + j) & (own.image == images[0]);
    }

    tiles.for_each_quads(shared, channels(), [&](u32 row, const Values<N> &sums) {
      auto row_at = [&](u32 i) { return row + i / QUAD * Tiles::ROW_STEP; };
      auto channel = [&](u32 i) { return first_output() + least(row_at(i), channels() - 1); };
      Values<N> results = run_epilogue(output, sums, [&](const ConvEpilogueArg &arg) {
        auto offset = [&](u32 i) {
          return images[i % QUAD] * arg.strides[0] + channel(i) * arg.strides[1] +
                 places[i % QUAD] * arg.strides[2];
        };
        Values<N> x;
        if (arg.strides[2] == 0 && (arg.strides[0] == 0 || is_vector)) {
          auto each = load_each<COUNT>(arg, [&](u32 i) { return offset(i * QUAD); });
          update(x, [&](u32 i) { return each[i / QUAD]; });
        } else if (is_vector && arg.has_quads) {
          with_float_type(arg.dtype, [&](auto type) {
            Vector<decltype(type), QUAD> quads[COUNT];
            UNROLL
            for (u32 i = 0; i < COUNT; i++)
              quads[i] = quads[i].load(typed<decltype(type)>(arg.data) + offset(i * QUAD));
            update(x, [&](u32 i) { return quads[i / QUAD].wide(i % QUAD); });
          });
        } else {
          x = load_each<N>(arg, offset);
        }
        return x;
      });
      with_float_type(output.dst_type, [&](auto type) {
        using Out = decltype(type);
        UNROLL
        for (u32 i = 0; i < N; i += QUAD) {
          auto quad = Vector<Out, QUAD>::rounded([&](u32 j) { return results[i + j]; });
          auto to = [&](u32 j) {
            return typed<Out>(output.dst) +
                   ((images[j] * output.channels + channel(i)) * output.pixels + places[j]);
          };
          if (row_at(i) >= channels())
            continue;
          if (is_vector) {
            quad.store(to(0));
          } else {
            UNROLL
            for (u32 j = 0; j < QUAD; j++)
              if (is_real[j])
                *to(j) = quad[j];
          }
        }
      });
    });
  }
};
