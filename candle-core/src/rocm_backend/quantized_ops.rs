//! What quantized tensors do: become floats, look up rows, and multiply.

use super::dtype;
use super::held::Held;
use super::quantized::{encoding, Encoding, QRocmStorage};
use super::storage::RocmStorage;
use crate::backend::BackendStorage;
use crate::{DType, Layout, Result, Shape, Tensor};
use rocm_backend::{DType as Element, Indexing, Kind, Operand, QuantType};

/// Stored weights, as a matmul takes them: rows of floats, or of the bytes of blocks.
pub(super) struct Weights<'a> {
    pub quant: Option<QuantType>,
    pub operand: Operand<'a>,
    /// What the activations must be cast to, if anything.
    pub activations: Option<DType>,
}

impl QRocmStorage {
    /// `dims` count weights, and are changed to count what is stored.
    #[inline]
    pub(super) fn weights<'a>(&'a self, dims: &'a mut [usize]) -> Result<Weights<'a>> {
        let (quant, element, activations) = match encoding(self.dtype) {
            Encoding::Floats(float) => (None, dtype::element(float, "qmatmul")?, Some(float)),
            Encoding::Blocks(quant) => {
                if let Some(last) = dims.last_mut() {
                    *last = *last / self.dtype.block_size() * self.dtype.type_size();
                }
                (Some(quant), Element::U8, None)
            }
        };
        Ok(Weights {
            quant,
            operand: Operand::contiguous(&self.buffer, element, dims),
            activations,
        })
    }

    pub(crate) fn dequantize(&self, elements: usize, dtype: DType) -> Result<RocmStorage> {
        let (dims, mut stored) = ([1, elements], [1, elements]);
        let Weights { quant, operand, .. } = self.weights(&mut stored)?;
        let kind = quant.map_or(Kind::Cast, Kind::Dequantize);
        self.device
            .produce("dequantize", &kind, &[operand], dtype, &dims)
    }

    pub(crate) fn embedding(&self, rows: usize, width: usize, ids: &Tensor) -> Result<RocmStorage> {
        let (name, device) = ("quantized embedding", &self.device);
        let (dims, mut stored) = ([ids.elem_count(), width], [rows, width]);
        let table = self.weights(&mut stored)?.operand;
        match encoding(self.dtype) {
            Encoding::Blocks(quant) => {
                let ids = Held::new(ids, name)?;
                let inputs = [table, ids.operand(name)?];
                device.produce(name, &Kind::Dequantize(quant), &inputs, DType::F32, &dims)
            }
            Encoding::Floats(float) => {
                // A gather skips the largest value of the ids' type, which here is out of range as
                // any other.
                let ids = ids.to_dtype(DType::I64)?;
                let (ids, op) = (Held::new(&ids, name)?, Indexing::Embedding);
                let ids = ids.storage.view(ids.layout, name)?.repeated(1, width);
                let inputs = [table, ids.operand()];
                let picked =
                    device.produce(name, &Kind::Index { op, dim: 0 }, &inputs, float, &dims)?;
                picked.to_dtype(&Layout::contiguous(&dims[..]), DType::F32)
            }
        }
    }

    pub(crate) fn matmul(
        &self,
        shape: &Shape,
        src: &RocmStorage,
        layout: &Layout,
    ) -> Result<(RocmStorage, Shape)> {
        let (columns, depth) = shape.dims2()?;
        let batch = match layout.dims() {
            [batch @ .., last] if *last == depth && !batch.is_empty() => batch,
            dims => crate::bail!(
                "qmatmul: an input of shape {dims:?} does not fit weights of shape {shape:?}"
            ),
        };
        let (name, mut stored, mut copy) = ("qmatmul", [columns, depth], None);
        let (weights, rows) = (self.weights(&mut stored)?, batch.iter().product());
        let (kind, matrix) = (Kind::QMatmul(weights.quant), [rows, depth]);
        let input = src.as_matrix(layout, &matrix, weights.activations, name, &mut copy)?;
        let result = (src.device).produce(
            name,
            &kind,
            &[input, weights.operand],
            src.dtype,
            &[rows, columns],
        )?;
        let mut dims = layout.dims().to_vec();
        dims[batch.len()] = columns;
        Ok((result, Shape::from(dims)))
    }
}

impl RocmStorage {
    /// In row-major order, with `dims`. If that takes a copy or a cast, `copy` keeps it.
    #[inline]
    pub(super) fn as_matrix<'a>(
        &'a self,
        layout: &Layout,
        dims: &'a [usize; 2],
        dtype: Option<DType>,
        name: &'static str,
        copy: &'a mut Option<Self>,
    ) -> Result<Operand<'a>> {
        let dtype = dtype.unwrap_or(self.dtype);
        let (storage, offset) = match dtype == self.dtype && layout.is_contiguous() {
            true => (self, layout.start_offset()),
            false if self.dtype.is_int() => {
                return Err(crate::Error::UnsupportedDTypeForOp(self.dtype, name).bt())
            }
            false => (&*copy.insert(self.to_dtype(layout, dtype)?), 0),
        };
        let whole = Operand::contiguous(&storage.buffer, dtype::element(dtype, name)?, dims);
        Ok(Operand { offset, ..whole })
    }
}
