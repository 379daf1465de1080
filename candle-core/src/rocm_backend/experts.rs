//! Mixtures of experts: matmuls in which each output row has weights of its own.

use super::held::Held;
use super::quantized::QRocmStorage;
use super::quantized_ops::Weights;
use crate::autograd::without_gradient;
use crate::quantized::QTensor;
use crate::{DType, Result, Shape, Storage, Tensor};
use rocm_backend::Kind;

impl QRocmStorage {
    pub(crate) fn indexed_moe_forward(
        &self,
        shape: &Shape,
        src: &Tensor,
        ids: &Tensor,
    ) -> Result<Tensor> {
        by_index(self.weights(&mut shape.dims().to_vec())?, src, ids)
    }
}

/// For experts that `QMatMul` has dequantized.
pub fn indexed_moe_forward(weights: &Tensor, src: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let name = "indexed_moe_forward";
    let held = Held::new(weights, name)?;
    let operand = held.operand(name)?;
    by_index(
        Weights {
            quant: None,
            operand,
            activations: Some(weights.dtype()),
        },
        src,
        ids,
    )
    .map(|product| without_gradient(name, product, &[weights, src]))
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

/// A matmul in which each of `slots` output rows has an expert of its own.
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
        let &[_, columns, _] = weights.operand.dims else {
            crate::bail!("{name}: the weights must have three dimensions")
        };
        let (matrix, src, mut copy) = (src.dims2()?.into(), Held::new(src, name)?, None);
        let (tokens, factors) = tokens.unzip();
        let routing = [Some(experts), tokens, factors.flatten()]
            .into_iter()
            .flatten();
        let routing = routing.map(|tensor| Held::new(tensor, name));
        let routing = routing.collect::<Result<Vec<_>>>()?;
        let input =
            (src.storage).as_matrix(src.layout, &matrix, weights.activations, name, &mut copy)?;
        let mut inputs = vec![input, weights.operand];
        for held in &routing {
            inputs.push(held.operand(name)?);
        }
        let (kind, dims) = (Kind::GroupedMatmul(weights.quant), [slots, columns]);
        let product = src
            .storage
            .device
            .produce(name, &kind, &inputs, dtype, &dims);
        let product = (Storage::Rocm(product?), (slots, columns)).into();
        Ok(without_gradient(
            name,
            product,
            &[self.src, factors.flatten().unwrap_or(self.src)],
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
    let held = Held::new(weights, name)?;
    let all = [src, weights, factors.as_ref().unwrap_or(src)];
    let weights = Weights {
        quant: None,
        operand: held.operand(name)?,
        activations: None,
    };
    let mixture = Mixture {
        name,
        src,
        slots: slots(src, factors, chosen)?,
        dtype: src.dtype(),
    };
    let product = mixture.run(weights, experts, Some((tokens, factors.as_ref())))?;
    Ok(without_gradient(name, product, &all))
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
    let mut dims = weights.shape().dims().to_vec();
    let weights = weights.on_rocm(name)?.weights(&mut dims)?;
    let mixture = Mixture {
        name,
        src,
        slots: slots(src, factors, chosen)?,
        dtype: DType::F32,
    };
    mixture.run(weights, experts, Some((tokens, factors.as_ref())))
}
