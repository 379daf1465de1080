//! Mixtures of quantized experts on the CPU.

use crate::autograd::without_gradient;
use crate::quantized::{k_quants, GgmlType, QuantizedType};
use crate::{bail, DType, Device, Result, Shape, Tensor};
use std::collections::BTreeMap;

pub(crate) fn matmul_t<T: GgmlType>(
    blocks: &[T],
    expert: usize,
    mkn: (usize, usize, usize),
    x: &[f32],
    product: &mut [f32],
) -> Result<()> {
    let size = mkn.1 / T::BLCK_SIZE * mkn.2;
    match blocks.chunks_exact(size.max(1)).nth(expert) {
        Some(own) => k_quants::matmul(mkn, x, own, product),
        None => bail!("there is no expert {expert}"),
    }
}

/// `x` is (batch, 1 or k, depth), and `ids` (batch, k) gives the experts.
pub(crate) fn indexed_moe_forward(
    weights: &dyn QuantizedType,
    shape: &Shape,
    x: &Tensor,
    ids: &Tensor,
) -> Result<Tensor> {
    let name = "indexed_moe_forward";
    let (experts, columns, depth) = shape.dims3()?;
    let (batch, chosen) = ids.dims2()?;
    if !x.device().is_cpu() || !x.dtype().is_float() {
        bail!("{name}: weights on the CPU take floats on the CPU, and not {x:?}")
    }
    let rows = x
        .to_dtype(DType::F32)?
        .broadcast_as((batch, chosen, depth))?;
    let rows = rows.flatten_all()?.to_vec1::<f32>()?;
    let mut slots_of = BTreeMap::<usize, Vec<usize>>::new();
    for (slot, id) in ids.flatten_all()?.to_vec1::<u32>()?.into_iter().enumerate() {
        if id as usize >= experts {
            bail!("{name}: there is no expert {id} among {experts}")
        }
        slots_of.entry(id as usize).or_default().push(slot);
    }

    let mut result = vec![0f32; batch * chosen * columns];
    for (expert, slots) in slots_of.into_iter().filter(|_| columns * depth > 0) {
        let inputs = slots.iter().flat_map(|slot| &rows[slot * depth..][..depth]);
        let inputs: Vec<_> = inputs.copied().collect();
        let mut product = vec![0.; slots.len() * columns];
        weights.matmul_t_expert(expert, (slots.len(), depth, columns), &inputs, &mut product)?;
        for (slot, row) in slots.iter().zip(product.chunks(columns)) {
            result[slot * columns..][..columns].copy_from_slice(row);
        }
    }
    let result = Tensor::from_vec(result, (batch, chosen, columns), &Device::Cpu)?;
    Ok(without_gradient(name, result.to_dtype(x.dtype())?, &[x]))
}
