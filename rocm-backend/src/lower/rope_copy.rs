//! Independent ropes and copies in one launch, as when a KV cache is extended.

use super::launcher::{Launcher, Op, View};
use super::rope::{rope_args, set_rope_addresses};
use super::vectorize::suits_one_piece;
use crate::arch::Target;
use crate::error::Result;
use crate::ir::span::{collapse, spans_of};
use crate::ir::{self, DType, Kind, Rope, Size, Storage};
use candle_kernels::hip::args::{
    FastDivmod, MultiRopeCopyArgs, RowCopy, BLOCK, ELEMENTS_PER_THREAD, MAX_MULTI_COPIES,
    MAX_MULTI_ROPES,
};
use candle_kernels::hip::table;

const VECTOR_BYTES: usize = 16;

/// The copy's rows, and then in vectors its columns and the pitches of its destination and
/// source. `None` unless it is of rows of whole, aligned vectors.
#[inline]
fn as_rows<N: Size, B: Storage<Size = N>>(op: &ir::Op<B>) -> Option<(N, [N; 3])> {
    let (dst, src) = (&op.output, &op.inputs[0]);
    let spans = collapse(spans_of([dst, src], dst.rank()));
    let (rows, row, [dst_pitch, src_pitch]) = match spans[..] {
        [row] => (N::ONE, row, [N::ZERO; 2]),
        [rows, row] => (rows.size, row, rows.strides),
        _ => return None,
    };
    let bytes =
        [row.size, dst_pitch, src_pitch, dst.offset, src.offset].map(|n| n * dst.dtype.size());
    let fits = row.strides == [N::ONE; 2] && bytes.iter().all(|n| n.is_multiple_of(VECTOR_BYTES));
    fits.then(|| (rows, [0, 1, 2].map(|index| bytes[index] / VECTOR_BYTES)))
}

/// Ropes of one launch must agree on this.
fn rope_kernel<B: Storage>(op: &ir::Op<B>) -> Option<(Rope, DType)> {
    match op.kind {
        Kind::Rope(style) | Kind::NormRope(style, _) => Some((style, op.output.dtype)),
        _ => None,
    }
}

/// Whether the kernel can take `op` beside `members`.
pub fn joins_ropes_and_copies<B: Storage>(
    members: &[&ir::Op<B>],
    op: &ir::Op<B>,
    target: &Target,
) -> bool {
    let ropes = || members.iter().filter_map(|member| rope_kernel(member));
    let has_room = match (rope_kernel(op), &op.kind) {
        (Some(kernel), _) => {
            ropes().count() < MAX_MULTI_ROPES as usize
                && ropes().all(|other| other == kernel)
                && op.views().all(ir::View::is_vectorized)
        }
        (_, Kind::Copy) => {
            members.len() - ropes().count() < MAX_MULTI_COPIES as usize && as_rows(op).is_some()
        }
        _ => false,
    };
    // Offsets and block numbers are kept in 32 bits.
    has_room && op.output.count() > 0 && op.views().all(|view| suits_one_piece(view, target))
}

fn rope_inputs(op: &Op) -> [&View; 3] {
    [&op.inputs[0], &op.inputs[1], &op.inputs[2]]
}

/// A launch with all of its arguments but the addresses.
#[derive(Debug)]
pub struct RopeCopyLaunch {
    kernel: (Rope, DType),
    args: MultiRopeCopyArgs,
    blocks: usize,
}

impl RopeCopyLaunch {
    pub fn new(ops: &[Op]) -> Self {
        let (mut kernel, mut args) = ((Rope::NeoX, DType::F32), MultiRopeCopyArgs::default());
        let mut threads = [0; (MAX_MULTI_ROPES + MAX_MULTI_COPIES) as usize];
        let (mut ropes, mut copies) = (0, 0);
        for op in ops {
            if let Some(chosen) = rope_kernel(op) {
                kernel = chosen;
                args.ropes[ropes] = rope_args(op, rope_inputs(op), op.output.dtype.vector_size());
                threads[ropes] = args.ropes[ropes].count as u32;
                ropes += 1;
            } else if let Some((rows, [columns, dst_pitch, src_pitch])) = as_rows(op) {
                let count = (rows * columns) as u32;
                args.copies[copies] = RowCopy {
                    count,
                    columns: FastDivmod::new(columns as u32),
                    dst_pitch: dst_pitch as u32,
                    src_pitch: src_pitch as u32,
                    ..RowCopy::default()
                };
                threads[MAX_MULTI_ROPES as usize + copies] = count.div_ceil(ELEMENTS_PER_THREAD);
                copies += 1;
            }
        }
        let mut blocks = 0;
        for (first, threads) in args.first_blocks.iter_mut().zip(threads) {
            (*first, blocks) = (blocks, blocks + threads.div_ceil(BLOCK));
        }
        Self {
            kernel,
            args,
            blocks: blocks as usize,
        }
    }
}

impl Launcher<'_> {
    pub(super) fn ropes_and_copies(
        &mut self,
        launch: &mut RopeCopyLaunch,
        ops: &[Op],
    ) -> Result<()> {
        let (mut ropes, mut copies) = (launch.args.ropes.iter_mut(), launch.args.copies.iter_mut());
        for op in ops {
            if !matches!(op.kind, Kind::Copy) {
                ropes
                    .next()
                    .into_iter()
                    .for_each(|args| set_rope_addresses(args, op, rope_inputs(op)));
            } else if let Some(args) = copies.next() {
                (args.dst, args.src) = (op.output.address(), op.inputs[0].address());
            }
        }
        let kernel = self.kernel(table::MULTI_ROPE_COPY, launch.kernel.0, launch.kernel.1)?;
        self.launch_blocks(&kernel, launch.blocks, BLOCK as usize, &launch.args)
    }
}
