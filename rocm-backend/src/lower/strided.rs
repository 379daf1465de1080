//! Operands that share a shape: collapsing their dimensions, and cutting them into pieces that
//! kernels can index with 32 bits.

use super::launcher::View;
use crate::error::Result;
use crate::ir::span::{collapse, spans_of, Span, Spans};
use candle_kernels::hip::args::{Address, Axis, FastDivmod, Indexer, Operand, MAX_RANK};

/// Cuts fall on multiples of this where they can, so that pieces keep their vectors aligned.
const CUT_UNIT: usize = 16;

#[derive(Clone)]
pub struct StridedIter<const N: usize> {
    pub spans: Spans<N>,
    pub addresses: [Address; N],
    pub element_sizes: [usize; N],
}

impl<const N: usize> StridedIter<N> {
    pub fn new(views: [&View; N]) -> Self {
        Self {
            spans: collapse(spans_of(views, views[0].rank())),
            addresses: views.map(View::address),
            element_sizes: views.map(|view| view.dtype.size()),
        }
    }

    /// Walks the first operand in memory order.
    pub fn sorted(mut self) -> Self {
        self.spans
            .sort_unstable_by_key(|span| std::cmp::Reverse(span.strides[0]));
        self.spans = collapse(self.spans);
        self
    }

    pub fn count(&self) -> usize {
        self.spans.iter().map(|span| span.size).product()
    }

    /// Each piece has at most `limit` elements, offsets below `limit`, and a rank that an
    /// `Indexer` holds.
    pub fn for_each_piece(
        &self,
        limit: usize,
        visit: &mut impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let reach = |span: &Span<N>| {
            span.strides
                .iter()
                .max()
                .map_or(0, |most| most * (span.size - 1))
        };
        let last_offset = |operand: usize| -> usize {
            self.spans
                .iter()
                .map(|s| s.strides[operand] * (s.size - 1))
                .sum()
        };
        let spans = self.spans.iter().enumerate();
        let cut = if self.spans.len() > MAX_RANK as usize {
            spans.rev().skip(1).min_by_key(|(_, span)| span.size)
        } else if self.count() > limit || (0..N).any(|operand| last_offset(operand) >= limit) {
            spans.max_by_key(|(_, span)| (reach(span), span.size))
        } else {
            None
        };
        let Some((dim, span)) = cut else {
            return visit(self);
        };
        let half = match span.size / 2 {
            half if span.size > CUT_UNIT => half.next_multiple_of(CUT_UNIT),
            half => half,
        };
        self.part(dim, 0, half).for_each_piece(limit, visit)?;
        self.part(dim, half, span.size - half)
            .for_each_piece(limit, visit)
    }

    fn part(&self, dim: usize, start: usize, size: usize) -> Self {
        let mut part = self.clone();
        for (operand, address) in part.addresses.iter_mut().enumerate() {
            address.0 +=
                (start * self.spans[dim].strides[operand] * self.element_sizes[operand]) as u64;
        }
        part.spans[dim].size = size;
        part.spans.retain(|span| span.size != 1);
        part
    }

    /// For a piece. Each operand is collapsed again on its own, so that a contiguous one pays
    /// nothing for the others' strides.
    pub fn operand(&self, index: usize) -> Operand {
        let own = self.spans.iter().map(|span| Span {
            size: span.size,
            strides: [span.strides[index]],
        });
        let spans = collapse(own);
        let mut indexer = Indexer::default();
        if let [outer, inner @ ..] = &spans[..] {
            indexer.outer_stride = outer.strides[0] as u32;
            indexer.inner_rank = inner.len() as u32;
            for (axis, span) in indexer.inner.iter_mut().zip(inner.iter().rev()) {
                *axis = Axis {
                    size: FastDivmod::new(span.size as u32),
                    stride: span.strides[0] as u32,
                };
            }
        }
        let splat = spans.last().is_some_and(|inner| inner.strides == [0]);
        Operand {
            data: self.addresses[index],
            splat: splat.into(),
            uneven: 0,
            indexer,
        }
    }
}
