//! Convolutions with one input channel to a group, from tiles of planes in shared memory.

use super::geometry::{area, narrow, Convolution};
use crate::arch::Target;
use crate::error::Result;
use crate::ir::DType;
use crate::lower::launcher::Launcher;
use candle_kernels::hip::args::{ConvOutput, DepthwiseArgs, FastDivmod, BLOCK, DEPTHWISE_ROWS};
use candle_kernels::hip::table::{self, Depthwise};

const STRIP_ROWS: usize = DEPTHWISE_ROWS as usize;
const MAX_TILE_COLUMNS: usize = 64;
/// Two blocks then fit the LDS of any compute unit.
const MAX_SHARED_BYTES: usize = 32 << 10;

/// A block's outputs: in each of a few planes, some strips of rows of some columns.
#[derive(Clone, Copy, Debug)]
pub struct PlaneTile {
    planes: usize,
    strips: usize,
    columns: usize,
    /// Of the inputs that those need.
    staged_strips: usize,
    staged_columns: usize,
}

impl PlaneTile {
    /// `None` if the kernel does not support it.
    pub fn new(convolution: &Convolution, target: &Target) -> Option<Self> {
        let Convolution {
            conv, weights, dst, ..
        } = *convolution;
        let is_known = !conv.transposed
            && convolution.group_channels()[0] == 1
            && [3, 5, 7].contains(&weights.dims[2])
            && conv.stride[0] <= 2
            && conv.dilation[0] == 1;
        (is_known && convolution.is_small_float(target)).then_some(())?;
        let equal_parts = |size: usize, max: usize| size.div_ceil(size.div_ceil(max));
        let reach = |axis: usize, outputs: usize| {
            (outputs - 1) * conv.stride[axis]
                + (weights.dims[2 + axis] - 1) * conv.dilation[axis]
                + 1
        };
        let columns = equal_parts(dst.dims[3], MAX_TILE_COLUMNS);
        let with_strips = |max: usize| {
            let strips = equal_parts(dst.dims[2].div_ceil(STRIP_ROWS), max);
            let mut tile = Self {
                planes: 1,
                strips,
                columns,
                staged_strips: reach(0, strips * STRIP_ROWS).div_ceil(STRIP_ROWS),
                staged_columns: reach(1, columns),
            };
            let room = MAX_SHARED_BYTES / tile.shared_bytes(convolution);
            tile.planes = room.min(BLOCK as usize / (strips * columns));
            Some(tile).filter(|tile| tile.planes > 0)
        };
        (1..=BLOCK as usize / columns).rev().find_map(with_strips)
    }

    /// Each plane goes on in the banks where the one before it ended.
    fn plane_pitch(&self) -> usize {
        const BANKS: usize = 32;
        let inputs = self.staged_strips * STRIP_ROWS * self.staged_columns;
        inputs.next_multiple_of(BANKS) + self.strips * self.columns % BANKS
    }

    fn shared_bytes(&self, convolution: &Convolution) -> usize {
        self.planes * (self.plane_pitch() + area(convolution.weights)) * DType::F32.size()
    }
}

impl Launcher<'_> {
    pub(super) fn depthwise(
        &mut self,
        convolution: &Convolution,
        tile: &PlaneTile,
        output: ConvOutput,
    ) -> Result<()> {
        let Convolution { src, dst, .. } = *convolution;
        let ([height, width], planes) = (convolution.windows(), dst.dims[0] * dst.dims[1]);
        let divisor = |value: usize| FastDivmod::new(value as u32);
        let row_tiles = dst.dims[2].div_ceil(tile.strips * STRIP_ROWS);
        let column_tiles = dst.dims[3].div_ceil(tile.columns);
        let args = DepthwiseArgs {
            src: src.address(),
            weights: self.contiguous(convolution.weights)?.address(),
            src_strides: narrow(&src.strides),
            height,
            width,
            total_planes: planes as u32,
            planes: tile.planes as u32,
            plane_pitch: tile.plane_pitch() as u32,
            staged_strips_in_all: (tile.planes * tile.staged_strips * tile.staged_columns) as u32,
            taps: divisor(area(convolution.weights)),
            channels: divisor(dst.dims[1]),
            multiplier: divisor(convolution.group_channels()[1]),
            column_tiles: divisor(column_tiles),
            row_tiles: divisor(row_tiles),
            columns: divisor(tile.columns),
            strips: divisor(tile.strips),
            staged_columns: divisor(tile.staged_columns),
            staged_strips: divisor(tile.staged_strips),
            output,
        };
        self.launch_sharing(
            &self.kernel(table::DEPTHWISE, Depthwise::Planes, src.dtype)?,
            planes.div_ceil(tile.planes) * row_tiles * column_tiles,
            BLOCK as usize,
            tile.shared_bytes(convolution),
            &args,
        )
    }
}
