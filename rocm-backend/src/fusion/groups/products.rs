//! The products of one input with the ops on their results, and the RMS norm that makes a lone row.

use super::{Group, Members, Window, Work, REACH};
use crate::launch::{EpilogueInput, Input, ProductOutput, StoredProduct};
use crate::op::Chain;
use crate::{GpuInfo, Kind, Normalize, Op, View};
use arrayvec::ArrayVec;
use smallvec::SmallVec;

#[derive(Clone, Copy)]
struct Found<'a> {
    at: usize,
    product: StoredProduct<'a>,
    output: &'a View,
}

pub fn find(window: &Window) -> Option<Group<'_>> {
    let (first, gpu) = (window.op(0)?, &window.pending(0)?.submitter.gpu.info);
    let (input, mut products, norm): (_, SmallVec<[Found; 4]>, &[usize]) =
        match StoredProduct::of(first, gpu) {
            Some(product) => {
                let found = Found {
                    at: 0,
                    product,
                    output: &first.output,
                };
                let others = products_of(window, gpu, product.input, &[]);
                (
                    Input(product.input, None),
                    [found].into_iter().chain(others).collect(),
                    &[],
                )
            }
            None => (
                normed_row(first)?,
                products_of(window, gpu, &first.output, &[0]).collect(),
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
                ProductOutput::plain(next.product, next.output),
                [next.at].into_iter().collect(),
            ),
        };
        products.retain(|found| !used.contains(&found.at));
        outputs.push(output);
    }
    Some(Group {
        members,
        work: Work::Products(input, outputs),
    })
}

fn normed_row(op: &Op) -> Option<Input<'_>> {
    let is_aligned_row = |view: &View| view.dims.last() == Some(&view.count()) && view.is_packed();
    match (op.kind, &op.inputs[..]) {
        (
            Kind::Normalize {
                op: Normalize::RmsNorm,
                epsilon,
            },
            [row, gain],
        ) if is_aligned_row(row) && is_aligned_row(gain) => Some(Input(row, Some((gain, epsilon)))),
        _ => None,
    }
}

fn products_of<'a>(
    window: &'a Window,
    gpu: &'a GpuInfo,
    input: &'a View,
    sources: &'a [usize],
) -> impl Iterator<Item = Found<'a>> {
    let elements = |view: &View| {
        (
            view.dtype,
            view.offset,
            view.count(),
            view.dims.last().copied(),
        )
    };
    window.after(0).take(REACH).filter_map(move |(at, op)| {
        op.inputs
            .first()
            .filter(|lhs| lhs.buffer == input.buffer && elements(lhs) == elements(input))?;
        let product = StoredProduct::of(op, gpu)?;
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
) -> Option<(usize, ProductOutput<'a>, ArrayVec<usize, 2>)> {
    let is_only_reader = |view: &View, found: &Found| {
        view.buffer == found.output.buffer && view.buffer.references() == 2 && view.is_whole()
    };
    let mut later = window.after(first.at).take(REACH);
    let (at, op) =
        later.find(|(_, op)| op.inputs.iter().any(|view| is_only_reader(view, &first)))?;
    let mut output = ProductOutput {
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
            None => EpilogueInput::beside(&first.product, view)?,
        };
        output.inputs.push(input);
    }
    window.is_ready(at, &used).then_some((at, output, used))
}
