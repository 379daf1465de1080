//! Elementwise ops. Each has a vectorized kernel, which moves 16 bytes at a time. For other layouts
//! an op with several inputs has a strided kernel, and one with a single input copies it first.

use super::launcher::{Kernel, Launcher, View};
use super::strided::StridedIter;
use super::vectorize::{common_width, is_worth_transposing, uneven_width, vectors_of};
use crate::error::Result;
use crate::ir::{Binary, Compare, Operation, Scalar, Unary};
use candle_kernels::hip::args::{ElementwiseArgs, ELEMENTS_PER_THREAD, VECTORS_PER_THREAD};
use candle_kernels::hip::table::{self, AnyOp, Cast, Select};
use std::borrow::Cow;

impl Launcher<'_> {
    pub(super) fn unary(
        &mut self,
        op: Unary,
        scalars: [Scalar; 2],
        src: &View,
        dst: &View,
    ) -> Result<()> {
        let kernel = self.kernel(table::UNARY, op, src.dtype)?;
        self.elementwise_one(
            &kernel,
            ElementwiseArgs {
                scalars: scalars.map(Scalar::bits),
                ..ElementwiseArgs::default()
            },
            src,
            dst,
        )
    }

    pub(super) fn cast(&mut self, src: &View, dst: &View) -> Result<()> {
        let kernel = self.kernel(table::CAST, Cast::ALL[dst.dtype as usize], src.dtype)?;
        self.elementwise_one(&kernel, ElementwiseArgs::default(), src, dst)
    }

    pub(super) fn binary(&mut self, op: Binary, lhs: &View, rhs: &View, dst: &View) -> Result<()> {
        let views = [dst, lhs, rhs];
        if let (None, Some(width)) = (common_width(&views), uneven_width(&views, self.target)) {
            let kernel = self.kernel(table::BINARY_UNEVEN, AnyOp::Any, lhs.dtype)?;
            return self.elementwise_uneven(&kernel, op as u32, width, views);
        }
        let vectorized = self.kernel(table::BINARY, op, lhs.dtype)?;
        let strided = self.kernel(table::BINARY_STRIDED, AnyOp::Any, lhs.dtype)?;
        self.elementwise_several([vectorized, strided], op as u32, views)
    }

    pub(super) fn compare(
        &mut self,
        op: Compare,
        lhs: &View,
        rhs: &View,
        dst: &View,
    ) -> Result<()> {
        let vectorized = self.kernel(table::COMPARE, op, lhs.dtype)?;
        let strided = self.kernel(table::COMPARE_STRIDED, AnyOp::Any, lhs.dtype)?;
        self.elementwise_several([vectorized, strided], op as u32, [dst, lhs, rhs])
    }

    pub(super) fn select(
        &mut self,
        condition: &View,
        yes: &View,
        no: &View,
        dst: &View,
    ) -> Result<()> {
        let by = Select::ALL[condition.dtype.size().ilog2() as usize];
        let vectorized = self.kernel(table::SELECT, by, dst.dtype.bits())?;
        let strided = self.kernel(table::SELECT_STRIDED, by, dst.dtype.bits())?;
        self.elementwise_several([vectorized, strided], 0, [dst, condition, yes, no])
    }

    fn elementwise_one(
        &mut self,
        kernel: &Kernel<ElementwiseArgs>,
        args: ElementwiseArgs,
        src: &View,
        dst: &View,
    ) -> Result<()> {
        let src = self.copy_unless(common_width(&[dst, src]).is_some(), src)?;
        let width = src.dtype.vector_size().min(dst.dtype.vector_size());
        self.elementwise(kernel, Some(width), args, &StridedIter::new([dst, &src]))
    }

    fn elementwise_several<const N: usize>(
        &mut self,
        [vectorized, strided]: [Kernel<ElementwiseArgs>; 2],
        op: u32,
        views: [&View; N],
    ) -> Result<()> {
        let mut operands = views.map(Cow::Borrowed);
        for (operand, view) in operands.iter_mut().zip(views).skip(1) {
            *operand = self.copy_unless(!is_worth_transposing(view, &self.target.tuning), view)?;
        }
        let views = operands.each_ref().map(|operand| &**operand);
        let width = common_width(&views);
        let kernel = if width.is_some() { vectorized } else { strided };
        self.elementwise(
            &kernel,
            width,
            ElementwiseArgs {
                op,
                ..ElementwiseArgs::default()
            },
            &StridedIter::new(views),
        )
    }

    pub(super) fn elementwise_uneven<const N: usize>(
        &mut self,
        kernel: &Kernel<ElementwiseArgs>,
        op: u32,
        width: usize,
        views: [&View; N],
    ) -> Result<()> {
        let (count, mut args) = (views[0].count(), ElementwiseArgs::default());
        (args.count, args.op) = (count as u32, op);
        for (operand, view) in args.operands.iter_mut().zip(views) {
            *operand = StridedIter::new([view]).operand(0);
            operand.uneven = vectors_of(view, width).is_none().into();
        }
        self.launch(
            kernel,
            count.div_ceil(width * VECTORS_PER_THREAD as usize),
            &args,
        )
    }

    /// `width` is `None` for a strided kernel.
    pub(super) fn elementwise<const N: usize>(
        &mut self,
        kernel: &Kernel<ElementwiseArgs>,
        width: Option<usize>,
        mut args: ElementwiseArgs,
        iter: &StridedIter<N>,
    ) -> Result<()> {
        let share = width.map_or(ELEMENTS_PER_THREAD as usize, |width| {
            width * VECTORS_PER_THREAD as usize
        });
        iter.for_each_piece(self.target.arch.limits.piece, &mut |piece| {
            args.count = piece.count() as u32;
            for (index, operand) in args.operands.iter_mut().take(N).enumerate() {
                *operand = piece.operand(index);
            }
            self.launch(kernel, piece.count().div_ceil(share), &args)
        })
    }
}
