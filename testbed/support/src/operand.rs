//! The same random view of the same data, on the GPU and the CPU.

use super::judge::cast;
use super::{gpu, Case, Values};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use rand::seq::SliceRandom;

pub struct Operand {
    pub gpu: Tensor,
    /// With the same strides, which the CPU backend may refuse or get wrong.
    pub cpu: Tensor,
    /// A contiguous copy in f64 or i64, for references.
    pub wide: Tensor,
}

/// Cuts a shape out of a flat tensor.
pub struct View {
    dims: Vec<usize>,
    offset: usize,
    /// The axes, from the outermost in memory.
    order: Vec<usize>,
    /// For each axis, the start and length that are kept, and the length that is stored.
    cuts: Vec<(usize, usize, usize)>,
}

impl View {
    fn stored(&self) -> Vec<usize> {
        self.order.iter().map(|&axis| self.cuts[axis].2).collect()
    }

    pub fn flat_len(&self) -> usize {
        self.offset + self.stored().iter().product::<usize>()
    }

    pub fn of(&self, flat: &Tensor) -> Result<Tensor> {
        let stored = flat.narrow(0, self.offset, self.flat_len() - self.offset)?;
        let mut positions: Vec<usize> = (0..self.order.len()).collect();
        positions.sort_by_key(|&position| self.order[position]);
        let mut view = stored.reshape(self.stored())?.permute(positions)?;
        for (axis, &(start, len, _)) in self.cuts.iter().enumerate() {
            view = view.narrow(axis, start, len)?;
        }
        Ok(view.broadcast_as(&self.dims[..])?)
    }
}

impl Case {
    /// Contiguous, from a start that may be unaligned.
    pub fn dense_view(&mut self, dims: &[usize]) -> View {
        View {
            dims: dims.into(),
            offset: self.pick(&[0, 0, 0, 0, 0, 1, 2, 3, 4, 16]),
            order: (0..dims.len()).collect(),
            cuts: dims.iter().map(|&len| (0, len, len)).collect(),
        }
    }

    /// Any mixture of offset, transposed, narrowed and broadcast.
    pub fn view(&mut self, dims: &[usize]) -> View {
        let mut view = self.dense_view(dims);
        let rank = dims.len();
        if rank == 0 || self.one_in(3) {
            return view;
        }
        match self.between(0, 3) {
            0 => view.order.shuffle(&mut self.rng),
            1 if rank > 1 => view.order.swap(rank - 2, rank - 1),
            _ => {}
        }
        for _ in 0..self.between(0, 2) {
            let axis = self.axis(dims);
            let len = dims[axis];
            view.cuts[axis] = if self.one_in(2) {
                (0, 1, 1)
            } else {
                let margin = if len < 8 { 1 } else { self.pick(&[1, 3, 8]) };
                (self.pick(&[0, margin]), len, len + margin)
            };
        }
        view
    }

    pub fn operand(&mut self, dtype: DType, dims: &[usize], kind: Values) -> Result<Operand> {
        let view = self.view(dims);
        self.fill(&view, dtype, kind)
    }

    pub fn dense_operand(&mut self, dtype: DType, dims: &[usize], kind: Values) -> Result<Operand> {
        let view = self.dense_view(dims);
        self.fill(&view, dtype, kind)
    }

    fn fill(&mut self, view: &View, dtype: DType, kind: Values) -> Result<Operand> {
        let flat = self.values(dtype, view.flat_len(), kind)?;
        self.note(format!("{kind:?} values:"));
        self.place(view, &flat)
    }

    pub fn place(&mut self, view: &View, flat: &Tensor) -> Result<Operand> {
        let cpu = view.of(flat)?;
        self.note(format!("  {:?} {:?}", cpu.dtype(), cpu.layout()));
        let places = cpu.strided_index().take(cpu.elem_count()).map(|i| i as u32);
        let places = Tensor::from_iter(places, &Device::Cpu)?;
        let wide = if flat.dtype().is_int() {
            DType::I64
        } else {
            DType::F64
        };
        Ok(Operand {
            gpu: view.of(&flat.to_device(gpu())?)?,
            wide: cast(&flat.index_select(&places, 0)?, wide)?.reshape(cpu.shape())?,
            cpu,
        })
    }
}
