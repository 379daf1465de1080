//! Attention for candle-nn and candle-flash-attn. Not a stable API.

use super::dtype;
use super::held::Held;
use super::storage::RocmStorage;
use crate::attention::{Order, Settings};
use crate::backend::BackendDevice;
use crate::{bail, DType, DeviceLocation, Layout, Result, Shape, Storage, Tensor};
use rocm_backend::{
    has_attention_backward, Attention, AttentionInputs, Dims, HeadOrder, Kind, Mask, View,
};

/// `apply_op3` finds the same mistake, but does not say which argument has it.
pub fn check_devices(name: &str, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<()> {
    let location = q.device().location();
    for (argument, tensor) in [("k", k), ("v", v)] {
        let other = tensor.device().location();
        if other != location && (q.device().is_rocm() || tensor.device().is_rocm()) {
            bail!("{name} on ROCm: `{argument}` is on {other:?}, but `q` is on {location:?}")
        }
    }
    Ok(())
}

impl Settings<'_> {
    /// Takes `q`, `k` and `v`.
    pub fn apply(&self, operands: [(&RocmStorage, &Layout); 3]) -> Result<(RocmStorage, Shape)> {
        let (source, mut dims) = (operands[0].0, Dims::from_slice(operands[0].1.dims()));
        self.with_inputs(operands, |attention, inputs| {
            let last = dims.len() - 1;
            dims[last] = inputs.v.dims[3];
            let result = source.device.unwritten(self.name, source.dtype, &dims)?;
            let output = View::contiguous(&result.buffer, inputs.q.dtype, 0, &dims);
            let output = self.heads("output", output, false)?;
            let (inputs, has) = inputs.into_list();
            let operands: Vec<_> = inputs.iter().map(View::operand).collect();
            let kind = Kind::Attention(attention, has);
            result.write(self.name, &kind, &operands, output.operand())?;
            drop(output);
            Ok((result, Shape::from_dims(&dims)))
        })
    }

    pub(crate) fn has_gradient_kernels(&self, [q, _, v]: [&Tensor; 3]) -> bool {
        let size = [q, v].map(|x| x.dims().last().copied().unwrap_or(0));
        q.device().is_rocm()
            && self
                .mask
                .is_none_or(|mask| mask.dtype() == DType::U8 || mask.dtype().is_float())
            && dtype::element(q.dtype(), self.name)
                .is_ok_and(|dtype| has_attention_backward(dtype, size[0].max(size[1])))
    }

    /// Of `q`, `k` and `v`, as parts of one storage.
    pub(crate) fn gradients_by_kernels(
        &self,
        operands: [&Tensor; 3],
        result: &Tensor,
        grad: &Tensor,
    ) -> Result<[Tensor; 3]> {
        let name = "attention-backward";
        let [q, k, v] = operands.map(|operand| Held::new(operand, name));
        let held = [q?, k?, v?, Held::new(result, name)?, Held::new(grad, name)?];
        let [q, k, v, last @ ..] = held.each_ref().map(|held| (&*held.storage, held.layout));
        let counts = operands.map(Tensor::elem_count);
        let dims = [counts.iter().sum()];
        let all = self.with_inputs([q, k, v], |attention, inputs| {
            let (inputs, has) = inputs.into_list();
            let [result, grad] =
                last.map(|own| self.heads("output", self.view("output", own)?, false));
            let last = [result?, grad?];
            let operands: Vec<_> = inputs.iter().chain(&last).map(View::operand).collect();
            let order = match self.order {
                Order::HeadsFirst => HeadOrder::HeadsFirst,
                _ => HeadOrder::PositionsFirst,
            };
            let kind = Kind::AttentionBackward(attention, has, order);
            (q.0.device).produce(name, &kind, &operands, q.0.dtype, &dims)
        })?;
        let all = Tensor::from((Storage::Rocm(all), &dims[..]));
        let [q, k, v] = std::array::from_fn(|at| {
            (all.narrow(0, counts[..at].iter().sum(), counts[at])?).reshape(operands[at].shape())
        });
        Ok([q?, k?, v?])
    }

    fn with_inputs<T>(
        &self,
        operands: [(&RocmStorage, &Layout); 3],
        submit: impl FnOnce(Attention, AttentionInputs<View>) -> Result<T>,
    ) -> Result<T> {
        let sequences = match self.order {
            Order::Packed(sequences) => Some(sequences),
            _ => None,
        };
        let pages = sequences.and_then(|sequences| sequences.block_table);
        let [q, k, v] = operands;
        let gpu = q.0.device.location();
        let q = self.heads("q", self.view("q", q)?, false)?;
        let k = self.heads("k", self.view("k", k)?, pages.is_some())?;
        let v = self.heads("v", self.view("v", v)?, pages.is_some())?;

        let scores = [q.dims[0], q.dims[1], q.dims[2], k.dims[2]];
        let mask = self
            .mask
            .map(|mask| self.broadcast(mask, scores))
            .transpose()?;
        let cu_seqlens = |index: usize| sequences.map(|sequences| sequences.cu_seqlens[index]);
        let held = [
            self.hold(gpu, "mask", mask.as_ref())?,
            self.hold(gpu, "fill", self.fill)?,
            self.hold(gpu, "alibi_slopes", self.alibi_slopes)?,
            self.hold(gpu, "seqlens_q", cu_seqlens(0))?,
            self.hold(gpu, "seqlens_k", cu_seqlens(1))?,
            self.hold(gpu, "block_table", pages)?,
            self.hold(
                gpu,
                "mm_prefix_ranges",
                sequences.and_then(|sequences| sequences.ranges),
            )?,
        ];
        let [mask, fill, alibi_slopes, of_q, of_k, block_table, ranges] =
            held.each_ref().map(|held| {
                let view = held
                    .as_ref()
                    .map(|(argument, held)| self.view(argument, (&held.storage, held.layout)));
                view.transpose()
            });
        let fill = fill?;
        let inputs = AttentionInputs {
            masks: [mask?.map(|values| Mask { values, fill }), None, None],
            alibi_slopes: alibi_slopes?,
            cu_seqlens: of_q?.zip(of_k?).map(Into::into),
            block_table: block_table?,
            ranges: ranges?,
            ..AttentionInputs::plain(q, k, v)
        };
        let attention = Attention {
            softcap: self.softcap.map(Into::into),
            window: self.window,
            max_seqlen: sequences.map_or([0; 2], |sequences| sequences.max_seqlen),
            nan_if_hidden: self.nan_if_hidden,
            precise: self.precise,
            ..Attention::plain(self.scale.into())
        };
        submit(attention, inputs)
    }

    /// As (batch or page, head, position, size).
    fn heads<'v>(&self, argument: &str, view: View<'v>, paged: bool) -> Result<View<'v>> {
        let (rank, meaning) = match self.order {
            Order::HeadsFirst => (4, "batch, head, position"),
            Order::PositionsFirst => (4, "batch, position, head"),
            Order::Packed(_) if paged => (4, "page, position, head"),
            Order::Packed(_) => (3, "position, head"),
        };
        if view.rank() != rank {
            let (name, dims) = (self.name, view.dims);
            bail!("{name} on ROCm: `{argument}` has the shape {dims:?}, not ({meaning}, head size)")
        }
        Ok(match self.order {
            Order::HeadsFirst => view,
            _ if rank == 3 => view.repeated(0, 1).transposed(1, 2),
            _ => view.transposed(1, 2),
        })
    }

    fn broadcast(&self, mask: &Tensor, scores: [usize; 4]) -> Result<Tensor> {
        let (name, dims) = (self.name, mask.dims());
        mask.broadcast_as(&scores).or_else(|_| {
            bail!("{name} on ROCm: `mask` has the shape {dims:?}, but the scores have {scores:?}")
        })
    }

    fn hold<'t>(
        &self,
        gpu: DeviceLocation,
        argument: &'static str,
        tensor: Option<&'t Tensor>,
    ) -> Result<Option<(&'static str, Held<'t>)>> {
        let Some(tensor) = tensor else {
            return Ok(None);
        };
        let (name, location) = (self.name, tensor.device().location());
        match Held::of(tensor) {
            Some(held) if location == gpu => Ok(Some((argument, held))),
            _ => bail!("{name} on ROCm: `{argument}` is on {location:?}, not on the GPU of `q`"),
        }
    }

    fn view<'v>(
        &self,
        argument: &str,
        (storage, layout): (&'v RocmStorage, &Layout),
    ) -> Result<View<'v>> {
        storage.view(layout, self.name).or_else(|_| {
            let (name, dtype) = (self.name, storage.dtype.as_str());
            bail!("{name} on ROCm: `{argument}` cannot be {dtype}")
        })
    }
}
