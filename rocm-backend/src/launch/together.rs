//! Independent ropes and copies in one launch.

use super::joint::{collapse, spans_of};
use super::rope::rope_args;
use super::Launcher;
use crate::{DType, Kind, Op, Result, Rope, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    FastDivmod, MultiRopeCopyArgs, RowCopy, BLOCK, ELEMENTS_PER_THREAD, MAX_MULTI_COPIES,
    MAX_MULTI_ROPES,
};
use candle_kernels::hip::table;

const PACKET_BYTES: usize = 16;
/// Keeps offsets and block numbers in 32 bits.
const MOST_ELEMENTS: usize = 1 << 30;

#[derive(Default)]
pub struct Together<'a> {
    kernel: Option<(Rope, DType)>,
    ropes: ArrayVec<&'a Op, { MAX_MULTI_ROPES as usize }>,
    copies: ArrayVec<(&'a Op, RowCopy), { MAX_MULTI_COPIES as usize }>,
}

/// Without its addresses. `None` unless the copy is of rows of whole, aligned packets.
fn as_rows(op: &Op) -> Option<RowCopy> {
    let views = [&op.output, &op.inputs[0]];
    let (rows, columns, pitches) = match collapse(spans_of(views, op.output.rank()))[..] {
        [row] if row.strides == [1, 1] => (1, row.size, [0, 0]),
        [rows, row] if row.strides == [1, 1] => (rows.size, row.size, rows.strides),
        _ => return None,
    };
    let packet = PACKET_BYTES / op.output.dtype.size();
    let mut steps = (views.iter().map(|view| view.offset))
        .chain(pitches)
        .chain([columns]);
    steps
        .all(|step| step.is_multiple_of(packet))
        .then(|| RowCopy {
            count: (rows * columns / packet) as u32,
            columns: FastDivmod::new((columns / packet) as u32),
            dst_pitch: (pitches[0] / packet) as u32,
            src_pitch: (pitches[1] / packet) as u32,
            ..RowCopy::default()
        })
}

impl<'a> Together<'a> {
    /// Whether the op could join, if `is_ready` agrees. If so it has.
    pub fn admit(&mut self, op: &'a Op, is_ready: impl FnOnce() -> bool) -> bool {
        let can_join = || {
            let mut views = op.inputs.iter().chain([&op.output]);
            views.all(|view| {
                (1..MOST_ELEMENTS).contains(&view.count()) && view.reach() < MOST_ELEMENTS
            }) && is_ready()
        };
        match op.kind {
            Kind::Rope(pairs) | Kind::NormedRope(pairs, _) if !self.ropes.is_full() => {
                let kernel = (pairs, op.output.dtype);
                let joins = self.kernel.is_none_or(|chosen| chosen == kernel)
                    && op.inputs.iter().chain([&op.output]).all(View::is_packed)
                    && can_join();
                if joins {
                    self.kernel = Some(kernel);
                    self.ropes.push(op);
                }
                joins
            }
            Kind::Copy if !self.copies.is_full() => {
                let rows = as_rows(op).filter(|_| can_join());
                rows.map(|rows| self.copies.push((op, rows))).is_some()
            }
            _ => false,
        }
    }
}

impl Launcher<'_> {
    pub fn run_together(&mut self, group: &Together) -> Result<()> {
        let (pairs, dtype) = group.kernel.unwrap_or((Rope::NeoX, DType::F32));
        let mut args = MultiRopeCopyArgs::default();
        let mut threads = [0; (MAX_MULTI_ROPES + MAX_MULTI_COPIES) as usize];
        for (job, op) in group.ropes.iter().enumerate() {
            let inputs = [0, 1, 2].map(|input| &op.inputs[input]);
            let norm = match op.kind {
                Kind::NormedRope(_, epsilon) => Some((&op.inputs[3], epsilon)),
                _ => None,
            };
            args.ropes[job] = rope_args(inputs, norm, &op.output, dtype.vector_size())?;
            threads[job] = args.ropes[job].count as u32;
        }
        for (job, (op, rows)) in group.copies.iter().enumerate() {
            args.copies[job] = RowCopy {
                dst: op.output.address()?,
                src: op.inputs[0].address()?,
                ..*rows
            };
            threads[MAX_MULTI_ROPES as usize + job] = rows.count.div_ceil(ELEMENTS_PER_THREAD);
        }
        let mut blocks = 0;
        args.first_blocks = threads.map(|threads| {
            blocks += threads.div_ceil(BLOCK);
            blocks - threads.div_ceil(BLOCK)
        });
        let kernel = self.kernel(table::MULTI_ROPE_COPY, pairs, dtype)?;
        self.launch_blocks(&kernel, blocks as usize, BLOCK as usize, &args)
    }
}
