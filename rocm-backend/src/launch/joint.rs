//! Operands that share a shape: collapsing their dimensions, and cutting them into pieces that
//! kernels can index with 32 bits.

use crate::{Dims, Result, View};
use candle_kernels::hip::args::{Address, Axis, FastDivmod, Indexer, Operand, MAX_RANK};
use smallvec::SmallVec;

/// Cuts fall on multiples of this where they can, so that pieces keep their packets aligned.
const CUT_UNIT: usize = 16;

/// One dimension: its size, and each operand's stride.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span<const N: usize> {
    pub size: usize,
    pub strides: [usize; N],
}

/// Outermost first.
pub type Spans<const N: usize> = SmallVec<[Span<N>; 6]>;

/// Drops dimensions of size 1, and merges neighbours that every operand steps through evenly.
pub fn collapse<const N: usize>(spans: impl IntoIterator<Item = Span<N>>) -> Spans<N> {
    let mut collapsed = Spans::<N>::new();
    for span in spans.into_iter().filter(|span| span.size != 1) {
        match collapsed.last_mut() {
            Some(outer) if outer.strides == span.strides.map(|stride| stride * span.size) => {
                *outer = Span {
                    size: outer.size * span.size,
                    ..span
                };
            }
            _ => collapsed.push(span),
        }
    }
    collapsed
}

/// The first `rank` dimensions of views that agree on them.
pub fn spans_of<const N: usize>(
    views: [&View; N],
    rank: usize,
) -> impl Iterator<Item = Span<N>> + '_ {
    (0..rank).map(move |dim| Span {
        size: views[0].dims[dim],
        strides: views.map(|view| view.strides[dim]),
    })
}

/// How a kernel can read an operand in packets.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Whole,
    /// Each packet is one element repeated.
    Splat,
}

pub fn packing(view: &View, packet: usize) -> Option<Packing> {
    let spans = collapse(spans_of([view], view.rank()));
    let whole = |n: usize| n.is_multiple_of(packet);
    match &spans[..] {
        // Kernels take what is left after the last packet an element at a time.
        _ if view.count() < packet => Some(Packing::Whole),
        [outer @ .., inner] if outer.is_empty() || whole(inner.size) => match inner.strides {
            [0] => Some(Packing::Splat),
            [1] if whole(view.offset) && outer.iter().all(|span| whole(span.strides[0])) => {
                Some(Packing::Whole)
            }
            _ => None,
        },
        _ => None,
    }
}

#[derive(Clone)]
pub struct Joint<const N: usize> {
    pub spans: Spans<N>,
    pub addresses: [Address; N],
    pub element_sizes: [usize; N],
}

impl<const N: usize> Joint<N> {
    pub fn new(views: [&View; N]) -> Result<Self> {
        let mut addresses = [Address(0); N];
        for (address, view) in addresses.iter_mut().zip(views) {
            *address = view.address()?;
        }
        let spans = collapse(spans_of(views, views[0].rank()));
        Ok(Self {
            spans,
            addresses,
            element_sizes: views.map(|view| view.dtype.size()),
        })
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
            indexer,
        }
    }
}

/// The sizes of `spans`, and one operand's strides.
pub fn layout_of<const N: usize>(spans: &[Span<N>], operand: usize) -> (Dims, Dims) {
    spans
        .iter()
        .map(|span| (span.size, span.strides[operand]))
        .unzip()
}
