//! Elementwise ops. Each has a packed kernel, which moves 16 bytes at a time. For other layouts
//! an op with several inputs has a strided kernel, and one with a single input copies it first.

use super::copy::is_transposed;
use super::joint::{packing, Joint, Packing};
use super::{Kernel, Launcher};
use crate::{Binary, Compare, Operation, Result, Unary, View};
use candle_kernels::hip::args::{ElementwiseArgs, ELEMENTS_PER_THREAD, VECTORS_PER_THREAD};
use candle_kernels::hip::table::{self, AnyOp, Cast, Select};
use std::borrow::Cow;

/// From this size on, a transposed input is worth a pass through the transposing kernel.
const WORTH_TRANSPOSING: usize = 1 << 16;

pub fn is_worth_transposing(view: &View) -> bool {
    view.count() >= WORTH_TRANSPOSING && is_transposed(view)
}

/// The elements that a thread moves at once, or `None` if the layouts need the strided kernel.
/// The first view is the output.
pub fn common_packet(views: &[&View]) -> Option<usize> {
    let packet = views.iter().map(|view| view.dtype.vector_size()).min()?;
    let packed = packing(views[0], packet) == Some(Packing::Whole)
        && views[1..]
            .iter()
            .all(|view| packing(view, packet).is_some());
    packed.then_some(packet)
}

impl Launcher<'_> {
    pub(super) fn unary(
        &mut self,
        op: Unary,
        scalars: [u64; 2],
        src: &View,
        dst: &View,
    ) -> Result<()> {
        let kernel = self.kernel(table::UNARY, op, src.dtype)?;
        self.map_one(
            &kernel,
            ElementwiseArgs {
                scalars,
                ..ElementwiseArgs::default()
            },
            src,
            dst,
        )
    }

    pub(super) fn cast(&mut self, src: &View, dst: &View) -> Result<()> {
        let kernel = self.kernel(table::CAST, Cast::ALL[dst.dtype as usize], src.dtype)?;
        self.map_one(&kernel, ElementwiseArgs::default(), src, dst)
    }

    pub(super) fn binary(&mut self, op: Binary, lhs: &View, rhs: &View, dst: &View) -> Result<()> {
        let packed = self.kernel(table::BINARY, op, lhs.dtype)?;
        let strided = self.kernel(table::BINARY_STRIDED, AnyOp::Any, lhs.dtype)?;
        self.map_several([packed, strided], op as u32, [dst, lhs, rhs])
    }

    pub(super) fn compare(
        &mut self,
        op: Compare,
        lhs: &View,
        rhs: &View,
        dst: &View,
    ) -> Result<()> {
        let packed = self.kernel(table::COMPARE, op, lhs.dtype)?;
        let strided = self.kernel(table::COMPARE_STRIDED, AnyOp::Any, lhs.dtype)?;
        self.map_several([packed, strided], op as u32, [dst, lhs, rhs])
    }

    pub(super) fn select(
        &mut self,
        condition: &View,
        yes: &View,
        no: &View,
        dst: &View,
    ) -> Result<()> {
        let by = Select::ALL[condition.dtype.size().ilog2() as usize];
        let packed = self.kernel(table::SELECT, by, dst.dtype.bits())?;
        let strided = self.kernel(table::SELECT_STRIDED, by, dst.dtype.bits())?;
        self.map_several([packed, strided], 0, [dst, condition, yes, no])
    }

    fn map_one(
        &mut self,
        kernel: &Kernel<ElementwiseArgs>,
        args: ElementwiseArgs,
        src: &View,
        dst: &View,
    ) -> Result<()> {
        let src = self.copy_unless(common_packet(&[dst, src]).is_some(), src)?;
        let packet = src.dtype.vector_size().min(dst.dtype.vector_size());
        self.map(kernel, Some(packet), args, &Joint::new([dst, &src])?)
    }

    fn map_several<const N: usize>(
        &mut self,
        [packed, strided]: [Kernel<ElementwiseArgs>; 2],
        op: u32,
        views: [&View; N],
    ) -> Result<()> {
        let mut operands = views.map(Cow::Borrowed);
        for (operand, view) in operands.iter_mut().zip(views).skip(1) {
            *operand = self.copy_unless(!is_worth_transposing(view), view)?;
        }
        let views = operands.each_ref().map(|operand| &**operand);
        let packet = common_packet(&views);
        let kernel = if packet.is_some() { packed } else { strided };
        self.map(
            &kernel,
            packet,
            ElementwiseArgs {
                op,
                ..ElementwiseArgs::default()
            },
            &Joint::new(views)?,
        )
    }

    /// `packet` is `None` for a strided kernel.
    pub(super) fn map<const N: usize>(
        &mut self,
        kernel: &Kernel<ElementwiseArgs>,
        packet: Option<usize>,
        mut args: ElementwiseArgs,
        joint: &Joint<N>,
    ) -> Result<()> {
        let share = packet.map_or(ELEMENTS_PER_THREAD as usize, |packet| {
            packet * VECTORS_PER_THREAD as usize
        });
        joint.for_each_piece(self.limits.piece, &mut |piece| {
            args.count = piece.count() as u32;
            for (index, operand) in args.operands.iter_mut().take(N).enumerate() {
                *operand = piece.operand(index);
            }
            self.launch(kernel, piece.count().div_ceil(share), &args)
        })
    }
}
