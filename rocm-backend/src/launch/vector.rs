//! Products of one row with stored weights, with the norm before them and the ops after.

use super::dequantize::planes;
use super::Launcher;
use crate::op::{is_chainable, Chain};
use crate::{DType, Format, Kind, Op, Result, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    Address, Term, VectorArgs, VectorJob, BLOCK, PROGRAM_INPUTS, VECTOR_JOBS,
};
use candle_kernels::hip::table::{self, FloatVector};

const THREADS: usize = BLOCK as usize;
/// The row is staged in runs of this many.
const RUN: usize = 16;
/// With the sums, a block stays under 48 KiB.
const MOST_STAGED_BYTES: usize = 45 << 10;
const UNIT_BYTES: usize = 16;
const BLOCKS_A_COMPUTE_UNIT: usize = 2;
const LEAST_BUSY_THREADS: usize = 64;

/// The threads that share a row of weights. They set the order of the sums, so they depend on
/// nothing but its length. Fewer than 8 would read parts of cache lines.
pub fn lanes_for_units(units: usize) -> usize {
    1 << (units / 2).clamp(8, 32).ilog2()
}

/// An op that is the product of one row with weights that these kernels can read.
#[derive(Clone, Copy)]
pub struct RowProduct<'a> {
    pub row: &'a View,
    pub format: Option<Format>,
    weights: &'a View,
    pub columns: usize,
    /// In units.
    pitch: usize,
}

pub fn is_aligned_row(view: &View) -> bool {
    view.dims.last() == Some(&view.count()) && view.has_packed_rows(view.dtype.packet())
}

impl<'a> RowProduct<'a> {
    pub fn of(op: &'a Op) -> Option<Self> {
        let (format, [row, weights]) = (
            match op.kind {
                Kind::Linear(format) => format,
                Kind::Matmul => None,
                _ => return None,
            },
            &op.inputs[..],
        ) else {
            return None;
        };
        let (depth, columns) = (row.count(), op.output.count());
        let fits = is_aligned_row(row) && is_chainable(row) && op.output.dtype == row.dtype;
        if !fits || depth == 0 || columns == 0 || !depth.is_multiple_of(RUN) {
            return None;
        }
        let last = weights.rank() - 1;
        let packet = row.dtype.packet();
        let pitch = match (format, op.kind) {
            (Some(format), _) => depth / format.unit_weights(),
            (None, kind) => {
                let by_columns = usize::from(matches!(kind, Kind::Matmul));
                let along = weights.strides[last - by_columns];
                let across = weights.strides[last + by_columns - 1];
                let aligned = [across, weights.offset].map(|at| at.is_multiple_of(packet));
                (along == 1 && aligned == [true; 2]).then_some(across / packet)?
            }
        };
        let product = Self {
            row,
            format,
            weights,
            columns,
            pitch,
        };
        let small = pitch.max(1).checked_mul(columns)? < 1 << 31;
        (small && product.staged_bytes() <= MOST_STAGED_BYTES).then_some(product)
    }

    fn staged_bytes(&self) -> usize {
        match self.format {
            Some(_) => self.row.count() / RUN * (RUN + 2 * size_of::<f32>()),
            None => self.row.count() * self.row.dtype.size(),
        }
    }

    pub fn pairs_with(&self, other: &Self) -> bool {
        (self.format, self.columns, self.pitch) == (other.format, other.columns, other.pitch)
    }
}

#[derive(Clone, Copy)]
pub enum EpilogueInput<'a> {
    Product(usize),
    /// With a stride of 0 or 1.
    Memory(&'a View, u32),
}

/// One output of a launch.
pub struct RowOutput<'a> {
    pub products: ArrayVec<RowProduct<'a>, 2>,
    pub epilogue: Chain,
    pub inputs: ArrayVec<EpilogueInput<'a>, { PROGRAM_INPUTS as usize }>,
    pub dst: &'a View,
}

impl<'a> RowOutput<'a> {
    pub fn plain(product: RowProduct<'a>, dst: &'a View) -> Self {
        Self {
            products: [product].into_iter().collect(),
            epilogue: Chain::default(),
            inputs: ArrayVec::new(),
            dst,
        }
    }

    /// Each takes two rows of weights.
    fn groups(&self) -> usize {
        (self.products[0].columns * self.products.len()).div_ceil(2)
    }

    fn job(&self, first_block: usize) -> Result<VectorJob> {
        let [first, last] = [0, self.products.len() - 1].map(|index| &self.products[index]);
        let mut job = VectorJob {
            first_block: first_block as u32,
            columns: first.columns as u32,
            pitch: first.pitch as u32,
            paired: (self.products.len() > 1).into(),
            weights: [
                planes(first.format, first.weights)?,
                planes(last.format, last.weights)?,
            ],
            dst: self.dst.address()?,
            dst_type: self.dst.dtype as u32,
            program: self.epilogue.0,
            ..VectorJob::default()
        };
        for (term, input) in job.terms.iter_mut().zip(&self.inputs) {
            *term = match *input {
                EpilogueInput::Product(index) => Term {
                    second_product: index as u32,
                    ..Term::default()
                },
                EpilogueInput::Memory(view, stride) => Term {
                    data: view.address()?,
                    dtype: view.dtype as u32,
                    stride,
                    second_product: 0,
                },
            };
        }
        Ok(job)
    }
}

/// A row, and perhaps the gain and epsilon of the RMS norm to apply to it.
#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a View, pub Option<(&'a View, f32)>);

impl Launcher<'_> {
    /// Neighbouring outputs of one format share a launch.
    pub fn multiply_row(&mut self, row: Row, outputs: &[RowOutput]) -> Result<()> {
        outputs
            .chunk_by(|a, b| a.products[0].format == b.products[0].format)
            .flat_map(|alike| alike.chunks(VECTOR_JOBS as usize))
            .try_for_each(|outputs| self.launch_row(row, outputs))
    }

    fn launch_row(&mut self, Row(row, norm): Row, outputs: &[RowOutput]) -> Result<()> {
        let product = &outputs[0].products[0];
        let (kernel, unit) = match product.format {
            Some(format) => (
                self.kernel(table::QUANTIZED_VECTOR, format.kernel(), DType::U8)?,
                format.unit_weights(),
            ),
            None => (
                self.kernel(table::FLOAT_VECTOR, FloatVector::Weights, row.dtype)?,
                UNIT_BYTES / row.dtype.size(),
            ),
        };
        // Every block stages the row, so there are no more of them than it takes to fill the GPU.
        let groups: usize = outputs.iter().map(RowOutput::groups).sum();

        let resident = self.gpu.info.compute_units * BLOCKS_A_COMPUTE_UNIT;
        // A thread finishes each column, and each output may end in a block that is not full.
        let wanted = (groups.div_ceil(THREADS / 2) + outputs.len()).next_multiple_of(resident);
        let lanes = lanes_for_units(row.count() / unit);
        let block_groups = groups
            .div_ceil(wanted + 1 - outputs.len())
            .max(LEAST_BUSY_THREADS / lanes);

        let unused = VectorJob {
            first_block: u32::MAX,
            ..VectorJob::default()
        };
        let mut args = VectorArgs {
            src: row.address()?,
            gain: norm.map_or(Ok(Address(0)), |(gain, _)| gain.address())?,
            epsilon: norm.map_or(0.0, |(_, epsilon)| epsilon),
            dtype: row.dtype as u32,
            depth: row.count() as u32,
            lanes_shift: lanes.ilog2(),
            block_groups: block_groups as u32,
            jobs: [unused; VECTOR_JOBS as usize],
        };
        let mut blocks = 0;
        for (job, output) in args.jobs.iter_mut().zip(outputs) {
            *job = output.job(blocks)?;
            blocks += output.groups().div_ceil(block_groups);
        }
        self.launch_sharing(&kernel, blocks, THREADS, product.staged_bytes(), &args)
    }
}
