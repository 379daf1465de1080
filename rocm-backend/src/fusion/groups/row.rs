//! The products of one row, with the RMS norm that makes the row and the ops on their results.

use super::{Group, Members, Window, Work, REACH};
use crate::launch::joint::{collapse, spans_of};
use crate::launch::{is_aligned_row, EpilogueInput, Row, RowOutput, RowProduct};
use crate::op::Chain;
use crate::{Kind, Normalize, Op, View};
use arrayvec::ArrayVec;
use smallvec::SmallVec;

#[derive(Clone, Copy)]
struct Found<'a> {
    at: usize,
    product: RowProduct<'a>,
    output: &'a View,
}

pub fn find(window: &Window) -> Option<Group<'_>> {
    let first = window.op(0)?;
    let (row, mut products, norm): (_, SmallVec<[Found; 4]>, &[usize]) = match RowProduct::of(first)
    {
        Some(product) => {
            let found = Found {
                at: 0,
                product,
                output: &first.output,
            };
            let others = products_of(window, product.row, &[]);
            (
                Row(product.row, None),
                [found].into_iter().chain(others).collect(),
                &[],
            )
        }
        None => (
            normed_row(first)?,
            products_of(window, &first.output, &[0]).collect(),
            &[0],
        ),
    };
    if !norm.is_empty()
        && (products.is_empty() || first.output.buffer.references() != products.len() + 1)
    {
        return None;
    }

    let mut members: Members = norm
        .iter()
        .copied()
        .chain(products.iter().map(|found| found.at))
        .collect();
    let mut outputs = SmallVec::new();
    while let Some(&next) = products.first() {
        let (output, used) = match with_epilogue(window, next, &products) {
            Some((at, output, used)) => {
                members.push(at);
                (output, used)
            }
            None => (
                RowOutput::plain(next.product, next.output),
                [next.at].into_iter().collect(),
            ),
        };
        products.retain(|found| !used.contains(&found.at));
        outputs.push(output);
    }
    Some(Group {
        members,
        work: Work::Row(row, outputs),
    })
}

fn normed_row(op: &Op) -> Option<Row<'_>> {
    match (op.kind, &op.inputs[..]) {
        (
            Kind::Normalize {
                op: Normalize::RmsNorm,
                epsilon,
            },
            [row, gain],
        ) if is_aligned_row(row) && is_aligned_row(gain) => Some(Row(row, Some((gain, epsilon)))),
        _ => None,
    }
}

fn products_of<'a>(
    window: &'a Window,
    row: &'a View,
    sources: &'a [usize],
) -> impl Iterator<Item = Found<'a>> {
    let elements = |view: &View| (view.dtype, view.offset, view.count());
    window.after(0).take(REACH).filter_map(move |(at, op)| {
        op.inputs
            .first()
            .filter(|lhs| lhs.buffer == row.buffer && elements(lhs) == elements(row))?;
        let product = RowProduct::of(op)?;
        window.is_ready(at, sources).then_some(Found {
            at,
            product,
            output: &op.output,
        })
    })
}

/// The elementwise op that alone reads a product: its place, the output, and the products in it.
fn with_epilogue<'a>(
    window: &'a Window,
    first: Found<'a>,
    products: &[Found<'a>],
) -> Option<(usize, RowOutput<'a>, ArrayVec<usize, 2>)> {
    let is_only_reader = |view: &View, found: &Found| {
        view.buffer == found.output.buffer && view.buffer.references() == 2 && view.is_whole()
    };
    let mut later = window.after(first.at).take(REACH);
    let (at, op) =
        later.find(|(_, op)| op.inputs.iter().any(|view| is_only_reader(view, &first)))?;
    let mut output = RowOutput {
        products: ArrayVec::new(),
        epilogue: Chain::of(op).filter(|_| op.output.is_contiguous())?,
        inputs: ArrayVec::new(),
        dst: &op.output,
    };
    let mut used = ArrayVec::new();
    for view in &op.inputs {
        let input = match products.iter().find(|found| is_only_reader(view, found)) {
            Some(found) if found.product.pairs_with(&first.product) => {
                used.try_push(found.at).ok()?;
                output.products.push(found.product);
                EpilogueInput::Product(used.len() - 1)
            }
            Some(_) => return None,
            None => match collapse(spans_of([view], view.rank()))[..] {
                [] => EpilogueInput::Memory(view, 0),
                [span] if span.strides[0] <= 1 => {
                    EpilogueInput::Memory(view, span.strides[0] as u32)
                }
                _ => return None,
            },
        };
        output.inputs.push(input);
    }
    window.is_ready(at, &used).then_some((at, output, used))
}
