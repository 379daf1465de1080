//! The outputs of a launch of products, each with the elementwise ops that lead to it.

use super::dequantize::planes;
use super::joint::{collapse, spans_of};
use super::stored_product::{StoredProduct, MOST_INDEXED};
use crate::op::Chain;
use crate::{Result, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{EpilogueArg, GemmGroup, MAX_EXPR_INPUTS, MAX_GEMM_GROUPS};

#[derive(Clone, Copy)]
pub enum EpilogueInput<'a> {
    Product(usize),
    /// With its strides along the product's rows and columns.
    Memory(&'a View, [u32; 2]),
}

impl<'a> EpilogueInput<'a> {
    /// For a view with as many elements as the product. `None` if its rows are scattered.
    pub fn beside(product: &StoredProduct, view: &'a View) -> Option<Self> {
        let strides = match collapse(spans_of([view], view.rank()))[..] {
            _ if view.reach() > MOST_INDEXED => return None,
            [] => [0, 0],
            [all] => [all.strides[0] * product.columns, all.strides[0]],
            [rows, row] if row.size == product.columns => [rows.strides[0], row.strides[0]],
            _ => return None,
        };
        (strides[1] <= 1).then(|| Self::Memory(view, strides.map(|stride| stride as u32)))
    }
}

pub struct ProductOutput<'a> {
    pub products: ArrayVec<StoredProduct<'a>, 2>,
    pub epilogue: Chain,
    pub inputs: ArrayVec<EpilogueInput<'a>, { MAX_EXPR_INPUTS as usize }>,
    pub dst: &'a View,
}

impl<'a> ProductOutput<'a> {
    pub fn plain(product: StoredProduct<'a>, dst: &'a View) -> Self {
        Self {
            products: [product].into_iter().collect(),
            epilogue: Chain::default(),
            inputs: ArrayVec::new(),
            dst,
        }
    }

    /// The columns of all its matrices.
    pub(super) fn lines(&self) -> usize {
        self.products[0].columns * self.products.len()
    }

    fn job(&self, first_block: usize) -> Result<GemmGroup> {
        let [first, last] = [0, self.products.len() - 1].map(|index| &self.products[index]);
        let mut job = GemmGroup {
            first_block: first_block as u32,
            n: first.columns as u32,
            pitch: first.pitch as u32,
            paired: (self.products.len() > 1).into(),
            weights: [
                planes(first.format, first.weights)?,
                planes(last.format, last.weights)?,
            ],
            dst: self.dst.address()?,
            dst_type: self.dst.dtype as u32,
            epilogue: self.epilogue.0,
            ..GemmGroup::default()
        };
        for (term, input) in job.epilogue_args.iter_mut().zip(&self.inputs) {
            *term = match *input {
                EpilogueInput::Product(index) => EpilogueArg {
                    second_product: index as u32,
                    ..EpilogueArg::default()
                },
                EpilogueInput::Memory(view, [row_stride, column_stride]) => EpilogueArg {
                    data: view.address()?,
                    dtype: view.dtype as u32,
                    row_stride,
                    column_stride,
                    second_product: 0,
                },
            };
        }
        Ok(job)
    }
}

/// Fills in a launch's jobs, and gives the blocks that they take in all.
pub fn assign_jobs(
    jobs: &mut [GemmGroup; MAX_GEMM_GROUPS as usize],
    outputs: &[ProductOutput],
    blocks_of: impl Fn(&ProductOutput) -> usize,
) -> Result<usize> {
    jobs.iter_mut().for_each(|job| job.first_block = u32::MAX);
    jobs.iter_mut()
        .zip(outputs)
        .try_fold(0, |blocks, (job, output)| {
            *job = output.job(blocks)?;
            Ok(blocks + blocks_of(output))
        })
}
