//! What quantized tensors do: become floats, look up rows, and multiply.

use super::quantized::{encoding, Encoding};
use super::{dtype, QRocmStorage, RocmStorage};
use crate::backend::BackendStorage;
use crate::op::BackpropOp;
use crate::quantized::QTensor;
use crate::{DType, Layout, Result, Shape, Storage, Tensor};
use rocm_backend::{DType as Element, Dims, Format, Indexing, Kind, View};

/// Stored weights, as a product takes them.
pub(super) struct Weights {
    pub format: Option<Format>,
    pub view: View,
    /// What the activations must be cast to, if anything.
    pub activations: Option<DType>,
}

impl QRocmStorage {
    pub(super) fn weights(&self, dims: &[usize]) -> Result<Weights> {
        let mut dims = Dims::from_slice(dims);
        let (format, element, activations) = match encoding(self.dtype) {
            Encoding::Floats(float) => (None, dtype::element(float, "qmatmul")?, Some(float)),
            Encoding::Blocks(format) => {
                if let Some(last) = dims.last_mut() {
                    *last = *last / self.dtype.block_size() * self.dtype.type_size();
                }
                (Some(format), Element::U8, None)
            }
        };
        Ok(Weights {
            format,
            view: View::contiguous(&self.buffer, element, 0, &dims),
            activations,
        })
    }

    pub(crate) fn dequantize(&self, elements: usize, dtype: DType) -> Result<RocmStorage> {
        let dims = [1, elements];
        let Weights { format, view, .. } = self.weights(&dims)?;
        self.device.produce(
            "dequantize",
            format.map_or(Kind::Cast, Kind::Dequantize),
            [view],
            dtype,
            &dims,
        )
    }

    pub(crate) fn embedding(&self, rows: usize, width: usize, ids: &Tensor) -> Result<RocmStorage> {
        let name = "quantized embedding";
        // A gather skips the largest value of the ids' type, which here is out of range as any other.
        let ids = match encoding(self.dtype) {
            Encoding::Blocks(_) => view_of(ids, name)?,
            Encoding::Floats(_) => view_of(&ids.to_dtype(DType::I64)?, name)?,
        };
        let (table, dims) = (self.weights(&[rows, width])?, [ids.count(), width]);
        match encoding(self.dtype) {
            Encoding::Blocks(format) => self.device.produce(
                name,
                Kind::Dequantize(format),
                [table.view, ids],
                DType::F32,
                &dims,
            ),
            Encoding::Floats(float) => {
                let kind = Kind::Index {
                    op: Indexing::Embedding,
                    dim: 0,
                };
                let picked = self.device.produce(
                    name,
                    kind,
                    [table.view, ids.repeated(1, width)],
                    float,
                    &dims,
                )?;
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
        let (weights, rows) = (self.weights(shape.dims())?, batch.iter().product());
        let inputs = [
            src.as_rows(layout, rows, weights.activations, "qmatmul")?,
            weights.view,
        ];
        let product = src.device.produce(
            "qmatmul",
            Kind::Linear(weights.format),
            inputs,
            src.dtype,
            &[rows, columns],
        )?;
        Ok((product, Shape::from(batch).extend(&[columns])))
    }

    pub(crate) fn indexed_moe_forward(
        &self,
        shape: &Shape,
        src: &Tensor,
        ids: &Tensor,
    ) -> Result<Tensor> {
        by_index(self.weights(shape.dims())?, src, ids)
    }
}

/// For experts that `QMatMul` has dequantized.
pub fn indexed_moe_forward(weights: &Tensor, src: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let view = view_of(weights, "indexed_moe_forward")?;
    by_index(
        Weights {
            format: None,
            view,
            activations: Some(weights.dtype()),
        },
        src,
        ids,
    )
}

/// `src` is (batch, 1 or k, depth), and `ids` (batch, k) gives the experts.
fn by_index(weights: Weights, src: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let name = "indexed_moe_forward";
    let ((batch, inputs, depth), (id_rows, chosen)) = (src.dims3()?, ids.dims2()?);
    if id_rows != batch || (inputs != 1 && inputs != chosen) {
        crate::bail!(
            "{name}: ids of shape {:?} do not fit an input of shape {:?}",
            ids.shape(),
            src.shape()
        )
    }
    let src = src.reshape((batch * inputs, depth))?;
    let mixture = Mixture {
        name,
        src: &src,
        slots: batch * chosen,
        dtype: src.dtype(),
    };
    let product = mixture.run(weights, ids, None)?;
    product.reshape((batch, chosen, product.dim(1)?))
}

impl RocmStorage {
    /// As a matrix with `rows` rows and the same last dimension, copied or cast if need be.
    fn as_rows(
        &self,
        layout: &Layout,
        rows: usize,
        dtype: Option<DType>,
        name: &'static str,
    ) -> Result<View> {
        let (view, dtype) = (self.view(layout, name)?, dtype.unwrap_or(self.dtype));
        let dims = [rows, layout.dims().last().copied().unwrap_or(1)];
        if dtype == self.dtype && view.is_contiguous() {
            return Ok(View::contiguous(
                &self.buffer,
                view.dtype,
                view.offset,
                &dims,
            ));
        }
        if self.dtype.is_int() {
            return Err(crate::Error::UnsupportedDTypeForOp(self.dtype, name).bt());
        }
        Ok(View::contiguous(
            &self.to_dtype(layout, dtype)?.buffer,
            dtype::element(dtype, name)?,
            0,
            &dims,
        ))
    }
}

fn with_storage<T>(
    tensor: &Tensor,
    name: &str,
    f: impl FnOnce(&RocmStorage, &Layout) -> Result<T>,
) -> Result<T> {
    let (storage, layout) = tensor.storage_and_layout();
    match &*storage {
        Storage::Rocm(storage) => f(storage, layout),
        _ => crate::bail!(
            "{name}: a tensor is on {:?}, and not on ROCm",
            tensor.device().location()
        ),
    }
}

fn view_of(tensor: &Tensor, name: &'static str) -> Result<View> {
    with_storage(tensor, name, |storage, layout| storage.view(layout, name))
}

/// A product in which each of `slots` output rows has an expert of its own.
struct Mixture<'a> {
    name: &'static str,
    src: &'a Tensor,
    slots: usize,
    dtype: DType,
}

impl Mixture<'_> {
    fn run(
        &self,
        weights: Weights,
        experts: &Tensor,
        tokens: Option<(&Tensor, Option<&Tensor>)>,
    ) -> Result<Tensor> {
        let Self {
            name,
            src,
            slots,
            dtype,
        } = *self;
        let &[_, columns, _] = &weights.view.dims[..] else {
            crate::bail!("{name}: the weights must have three dimensions")
        };
        let rows = src.dims2()?.0;
        let (device, src) = with_storage(src, name, |storage, layout| {
            Ok((
                storage.device.clone(),
                storage.as_rows(layout, rows, weights.activations, name)?,
            ))
        })?;
        let (kind, dims) = (Kind::Linear(weights.format), [slots, columns]);
        let (weights, experts) = (weights.view, view_of(experts, name)?);
        let product = match tokens {
            None => device.produce(name, kind, [src, weights, experts], dtype, &dims),
            Some((tokens, None)) => device.produce(
                name,
                kind,
                [src, weights, experts, view_of(tokens, name)?],
                dtype,
                &dims,
            ),
            Some((tokens, Some(factors))) => {
                let inputs = [
                    src,
                    weights,
                    experts,
                    view_of(tokens, name)?,
                    view_of(factors, name)?,
                ];
                device.produce(name, kind, inputs, dtype, &dims)
            }
        };
        Ok(Tensor::from_storage(
            Storage::Rocm(product?),
            (slots, columns),
            BackpropOp::none(),
            false,
        ))
    }
}

/// With `factors`, each slot has an input row of its own. Without, `chosen` slots share one.
fn slots(src: &Tensor, factors: &Option<Tensor>, chosen: usize) -> Result<usize> {
    Ok(src
        .dims2()?
        .0
        .saturating_mul(if factors.is_some() { 1 } else { chosen }))
}

pub fn moe_gemm(
    src: &Tensor,
    weights: &Tensor,
    factors: &Option<Tensor>,
    tokens: &Tensor,
    experts: &Tensor,
    chosen: usize,
) -> Result<Tensor> {
    let name = "moe_gemm";
    let weights = Weights {
        format: None,
        view: view_of(weights, name)?,
        activations: None,
    };
    let mixture = Mixture {
        name,
        src,
        slots: slots(src, factors, chosen)?,
        dtype: src.dtype(),
    };
    mixture.run(weights, experts, Some((tokens, factors.as_ref())))
}

pub fn moe_gemm_gguf(
    src: &Tensor,
    weights: &QTensor,
    factors: &Option<Tensor>,
    tokens: &Tensor,
    experts: &Tensor,
    chosen: usize,
) -> Result<Tensor> {
    let name = "moe_gemm_gguf";
    let weights = weights.on_rocm(name)?.weights(weights.shape().dims())?;
    let mixture = Mixture {
        name,
        src,
        slots: slots(src, factors, chosen)?,
        dtype: DType::F32,
    };
    mixture.run(weights, experts, Some((tokens, factors.as_ref())))
}
