// Small products with float weights, and the ops after them. It has no CUDA counterpart.

#include "panel.h"

template <class T> struct FloatLines : LineStager<T, PANEL_SIDE, true, PANEL_DEPTH<T>> {
  template <class F>
  DEVICE FloatLines(u32 depth, F line_at)
      : FloatLines::LineStager(
            [&](u32 index) {
              WeightLine line = line_at(index);
              return typed<T>(line.planes.starts[0]) + u64(line.first_unit) * PACKET<T>;
            },
            1, depth) {}
};

template <Panel FORM, class T> DEVICE void panel(const PanelArgs &args, u32 block) {
  constexpr u32 ROWS = FORM == Panel::Short ? PANEL_SIDE / 2 : PANEL_SIDE;
  multiply_panel<T, ROWS, FloatLines<T>>(args, block);
}
