//! An optimizer's step, with many variables to a launch.

use crate::error::Result;
use crate::ir::DType;
use crate::lower::launcher::Launcher;
use candle_kernels::hip::args::{Address, OptimizerArgs, OptimizerJob, BLOCK};
use candle_kernels::hip::table::{self, Optimizer};

#[derive(Clone, Copy, Debug)]
pub enum OptimizerStep {
    Sgd {
        rate: f64,
    },
    AdamW {
        rate: f64,
        /// What weight decay leaves of a value.
        decay: f64,
        epsilon: f64,
        betas: [f64; 2],
        /// What each moment is multiplied by, for its bias toward zero.
        corrections: [f64; 2],
    },
}

/// One variable, whose elements fill each of its buffers from the start.
#[derive(Clone, Copy, Debug)]
pub struct Update<B> {
    pub dtype: DType,
    pub count: usize,
    pub values: B,
    pub gradients: B,
    /// For AdamW, in the type that sums of the values are kept in.
    pub moments: Option<[B; 2]>,
    /// In f16, for values in a half type: what rounding took off each.
    pub remainders: Option<B>,
}

impl<B> Update<B> {
    pub fn map<'a, C>(&'a self, f: impl Fn(&'a B) -> C) -> Update<C> {
        Update {
            dtype: self.dtype,
            count: self.count,
            values: f(&self.values),
            gradients: f(&self.gradients),
            moments: (self.moments.as_ref()).map(|moments| moments.each_ref().map(&f)),
            remainders: self.remainders.as_ref().map(&f),
        }
    }
}

impl OptimizerStep {
    fn arguments(self, dtype: DType) -> (Optimizer, OptimizerArgs) {
        let bits = |value: f64| match dtype {
            DType::F64 => value.to_bits(),
            _ => (value as f32).to_bits().into(),
        };
        let unused = OptimizerJob {
            first_block: u64::MAX,
            ..OptimizerJob::default()
        };
        let mut args = OptimizerArgs::default();
        args.jobs.fill(unused);
        match self {
            Self::Sgd { rate } => {
                args.rate = bits(rate);
                (Optimizer::Sgd, args)
            }
            Self::AdamW {
                rate,
                decay,
                epsilon,
                betas,
                corrections,
            } => {
                [args.rate, args.decay, args.epsilon] = [rate, decay, epsilon].map(bits);
                (args.betas, args.corrections) = (betas.map(bits), corrections.map(bits));
                args.shares = betas.map(|beta| bits(1. - beta));
                (Optimizer::AdamW, args)
            }
        }
    }
}

impl Launcher<'_> {
    /// The updates have the effect that they would in their order.
    pub fn optimize(&mut self, step: OptimizerStep, updates: &[Update<Address>]) -> Result<()> {
        let mut rest = updates;
        while let Some(dtype) = rest.first().map(|update| update.dtype) {
            let (op, mut args) = step.arguments(dtype);
            let per_block = BLOCK as usize * dtype.accumulator().vector_size();
            let (mut taken, mut blocks) = (0, 0);
            for (job, update) in args.jobs.iter_mut().zip(rest) {
                // Tied weights may be listed twice.
                let meets = |earlier: &Update<Address>| {
                    [update.values, update.gradients].contains(&earlier.values)
                        || update.values == earlier.gradients
                };
                if update.dtype != dtype || rest[..taken].iter().any(meets) {
                    break;
                }
                *job = OptimizerJob {
                    values: update.values,
                    gradients: update.gradients,
                    moments: update.moments.unwrap_or_default(),
                    remainders: update.remainders.unwrap_or_default(),
                    count: update.count as u64,
                    first_block: blocks as u64,
                };
                (taken, blocks) = (taken + 1, blocks + update.count.div_ceil(per_block));
            }
            let kernel = self.kernel(table::OPTIMIZER, op, dtype)?;
            self.launch_blocks(&kernel, blocks, BLOCK as usize, &args)?;
            rest = &rest[taken..];
        }
        Ok(())
    }
}
