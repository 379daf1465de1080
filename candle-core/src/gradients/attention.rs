//! The gradients of fused attention.

use crate::attention::{Order, Settings, LEARNT_SLOPES};
use crate::autograd::{by_recomputing, keeps_graph, without_gradient};
use crate::composite::working_dtype;
use crate::{bail, Error, Result, Tensor};

/// Of `q`, `k`, `v` and the mask.
type Gradients = [Option<Tensor>; 4];

impl Settings<'_> {
    /// For a custom op's `bwd`.
    pub fn bwd(
        &self,
        operands: [&Tensor; 3],
        result: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let [q, k, v] = operands.map(Tensor::track_op);
        let detached = operands.map(Tensor::detach);
        let [q, k, v, _] = self.gradients(
            detached.each_ref(),
            &result.detach(),
            (&grad.detach(), [q, k, v, false]),
        )?;
        let all = [operands[0], operands[1], operands[2], grad];
        let last = |found: Tensor| match keeps_graph() {
            true => without_gradient("the gradient of flash-attn", found, &all),
            false => found,
        };
        Ok([q, k, v].map(|found| found.map(last)).into())
    }

    /// Memory is linear in the length, but for the mask's own gradient.
    pub fn gradients(
        &self,
        operands: [&Tensor; 3],
        #[cfg_attr(not(feature = "rocm"), allow(unused_variables))] result: &Tensor,
        (grad, wanted): (&Tensor, [bool; 4]),
    ) -> Result<Gradients> {
        let refuse = |op| Err(Error::BackwardNotSupported { op }.bt());
        if matches!(self.order, Order::Packed(sequences) if sequences.block_table.is_some()) {
            return refuse("flash-attn with a block table");
        }
        if self.alibi_slopes.is_some_and(Tensor::track_op) {
            return refuse(LEARNT_SLOPES);
        }
        if grad.elem_count() == 0 || operands[1].elem_count() == 0 {
            let [q, k, v] = operands.map(Tensor::zeros_like);
            let mask = self.mask.map(Tensor::zeros_like).transpose()?;
            return Ok([Some(q?), Some(k?), Some(v?), mask]);
        }
        #[cfg(feature = "rocm")]
        if !wanted[3] && self.has_gradient_kernels(operands) {
            let [q, k, v] = self.gradients_by_kernels(operands, result, grad)?;
            return Ok([Some(q), Some(k), Some(v), None]);
        }
        self.gradients_by_ops(operands, grad, wanted)
    }

    /// What every other device does.
    pub fn gradients_by_ops(
        &self,
        [q, k, v]: [&Tensor; 3],
        grad: &Tensor,
        wanted: [bool; 4],
    ) -> Result<Gradients> {
        let all = [q, k, v, grad];
        match self.order {
            Order::HeadsFirst => self.of_batch(all, wanted),
            Order::PositionsFirst => {
                let [q, k, v, grad] = all.map(|x| x.transpose(1, 2));
                let found = self.of_batch([&q?, &k?, &v?, &grad?], wanted)?;
                each(found, |found| found.transpose(1, 2))
            }
            Order::Packed(sequences) => {
                let [of_q, of_k] = sequences.cu_seqlens.map(|starts| {
                    let starts = starts.to_dtype(crate::DType::I64)?.to_vec1::<i64>()?;
                    Ok::<_, Error>(Vec::from_iter(starts.iter().map(|&start| start as usize)))
                });
                self.of_packed(all, [&of_q?, &of_k?], wanted)
            }
        }
    }

    fn of_packed(
        &self,
        all: [&Tensor; 4],
        [of_q, of_k]: [&[usize]; 2],
        wanted: [bool; 4],
    ) -> Result<Gradients> {
        let starts = [of_q, of_k, of_k, of_q];
        for (starts, rows) in [(of_q, all[0].dim(0)?), (of_k, all[1].dim(0)?)] {
            if !starts.is_sorted() || starts.last().is_none_or(|&end| end > rows) {
                bail!(
                    "{}: the sequences' starts must ascend, up to {rows}: {starts:?}",
                    self.name
                )
            }
        }
        let mut parts = [const { Vec::new() }; 3];
        for sequence in 0..of_q.len().min(of_k.len()).saturating_sub(1) {
            let [q, k, v, grad] = std::array::from_fn(|at| {
                let [start, end] = [0, 1].map(|next| starts[at][sequence + next]);
                let rows = all[at].narrow(0, start, end - start)?;
                rows.transpose(0, 1)?.unsqueeze(0)
            });
            let own = [&q?, &k?, &v?, &grad?];
            for (at, found) in self.of_batch(own, wanted)?.into_iter().take(3).enumerate() {
                let found = found.map_or_else(|| own[at].zeros_like(), Ok)?;
                parts[at].push(found.squeeze(0)?.transpose(0, 1)?);
            }
        }
        let [q, k, v] = std::array::from_fn(|at| {
            let (joined, first) = (Tensor::cat(&parts[at], 0)?, starts[at][0]);
            joined.pad_with_zeros(0, first, all[at].dim(0)? - first - joined.dim(0)?)
        });
        Ok([Some(q?), Some(k?), Some(v?), None])
    }

    /// The operands are (batch, head, position, size).
    fn of_batch(&self, [q, k, v, grad]: [&Tensor; 4], wanted: [bool; 4]) -> Result<Gradients> {
        let dtype = q.dtype();
        let wide = |x: &Tensor| x.to_dtype(working_dtype(dtype))?.contiguous();
        let (k, v) = (wide(k)?, wide(v)?);
        let mask = match self.mask {
            Some(mask) if wanted[3] => wide(mask)?,
            // It is not read.
            _ => k.clone(),
        };
        let (mut of_q, mut sums) = (Vec::new(), [None, None, None]);
        for rows in self.runs_of_queries(q, &k)? {
            let own = |x: &Tensor| wide(&x.narrow(2, rows.start, rows.len())?);
            let inputs = [&own(q)?, &k, &v, &mask];
            let [first, others @ ..] =
                by_recomputing(inputs, (&own(grad)?, wanted), |[own, k, v, bias]| {
                    let mask = if wanted[3] { Some(bias) } else { self.mask };
                    Settings { mask, ..*self }.of_run([own, k, v], rows.start, q.dim(2)?)
                })?;
            of_q.extend(first);
            for (sum, term) in sums.iter_mut().zip(others) {
                *sum = match (sum.take(), term) {
                    (Some(sum), Some(term)) => Some((sum + term)?),
                    (sum, term) => sum.or(term),
                };
            }
        }
        let of_q = (!of_q.is_empty()).then(|| Tensor::cat(&of_q, 2));
        let [k, v, of_mask] = sums;
        let [q, k, v] = each([of_q.transpose()?, k, v], |found| found.to_dtype(dtype))?;
        let of_mask = (of_mask.zip(self.mask)).map(|(found, mask)| found.to_dtype(mask.dtype()));
        Ok([q, k, v, of_mask.transpose()?])
    }
}

fn each<const N: usize>(
    mut all: [Option<Tensor>; N],
    change: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<[Option<Tensor>; N]> {
    for found in all.iter_mut().flatten() {
        *found = change(found)?;
    }
    Ok(all)
}
