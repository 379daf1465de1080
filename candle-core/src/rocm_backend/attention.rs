//! Attention for candle-nn and candle-flash-attn. Not a stable API.

use super::held::Held;
use super::storage::RocmStorage;
use crate::backend::BackendDevice;
use crate::{bail, DeviceLocation, Layout, Result, Shape, Tensor};
use rocm_backend::{Attention, AttentionInputs, Kind, Mask, View};

/// The order of the dimensions of `q`, `k`, `v` and the result.
#[derive(Clone, Copy, Default)]
pub enum Order<'a> {
    /// (batch, head, position, size)
    #[default]
    HeadsFirst,
    /// (batch, position, head, size)
    PositionsFirst,
    /// (position, head, size), with sequences end to end.
    Packed(Sequences<'a>),
}

#[derive(Clone, Copy)]
pub struct Sequences<'a> {
    /// For queries and for keys, as is `max_seqlen`.
    pub cu_seqlens: [&'a Tensor; 2],
    pub max_seqlen: [usize; 2],
    /// With this table, `k` and `v` are (page, position, head, size).
    pub block_table: Option<&'a Tensor>,
    pub ranges: Option<&'a Tensor>,
}

/// All of an attention but `q`, `k` and `v`. See [`rocm_backend::Attention`].
#[derive(Default)]
pub struct Settings<'a> {
    pub name: &'static str,
    pub order: Order<'a>,
    pub scale: f32,
    pub softcap: Option<f32>,
    pub window: [Option<usize>; 2],
    pub alibi_slopes: Option<&'a Tensor>,
    /// Broadcast to (batch, head, query, key).
    pub mask: Option<&'a Tensor>,
    pub fill: Option<&'a Tensor>,
    pub nan_if_hidden: bool,
    pub precise: bool,
}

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
        let sequences = match self.order {
            Order::Packed(sequences) => Some(sequences),
            _ => None,
        };
        let pages = sequences.and_then(|sequences| sequences.block_table);
        let [q, k, v] = operands;
        let (source, mut dims) = (q.0, rocm_backend::Dims::from_slice(q.1.dims()));
        let q = self.heads("q", self.view("q", q)?, false)?;
        let k = self.heads("k", self.view("k", k)?, pages.is_some())?;
        let v = self.heads("v", self.view("v", v)?, pages.is_some())?;

        let last = dims.len() - 1;
        dims[last] = v.dims[3];
        let result = source.device.unwritten(self.name, source.dtype, &dims)?;
        let output = View::contiguous(&result.buffer, q.dtype, 0, &dims);
        let output = self.heads("output", output, false)?;

        let scores = [q.dims[0], q.dims[1], q.dims[2], k.dims[2]];
        let mask = self
            .mask
            .map(|mask| self.broadcast(mask, scores))
            .transpose()?;
        let cu_seqlens = |index: usize| sequences.map(|sequences| sequences.cu_seqlens[index]);
        let gpu = source.device.location();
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
        let (inputs, has) = inputs.into_list();
        let operands: Vec<_> = inputs.iter().map(View::operand).collect();
        result.write(
            self.name,
            &Kind::Attention(attention, has),
            &operands,
            output.operand(),
        )?;
        drop((inputs, output));
        Ok((result, Shape::from_dims(&dims)))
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
