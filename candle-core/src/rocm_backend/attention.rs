//! Attention for candle-nn and candle-flash-attn. Not a stable API.

use super::RocmStorage;
use crate::{bail, Layout, Result, Shape, Storage, Tensor};
use rocm_backend::{Attention, AttentionInputs, Op, View};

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
    /// For queries and for keys, as is `longest`.
    pub starts: [&'a Tensor; 2],
    pub longest: [usize; 2],
    /// With this table, `k` and `v` are (page, position, head, size).
    pub pages: Option<&'a Tensor>,
    pub ranges: Option<&'a Tensor>,
}

/// All of an attention but `q`, `k` and `v`. See [`rocm_backend::Attention`].
#[derive(Default)]
pub struct Settings<'a> {
    pub name: &'static str,
    pub order: Order<'a>,
    pub scale: f32,
    pub cap: Option<f32>,
    pub window: [Option<usize>; 2],
    pub slopes: Option<&'a Tensor>,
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
        let pages = sequences.and_then(|sequences| sequences.pages);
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
        let mask = self.mask.map(|mask| self.broadcast(mask, scores));
        let start = |index: usize| sequences.map(|sequences| sequences.starts[index]);
        let ranges = sequences.and_then(|sequences| sequences.ranges);
        let starts = (self.optional("seqlens_q", start(0))?)
            .zip(self.optional("seqlens_k", start(1))?)
            .map(Into::into);
        let inputs = AttentionInputs {
            q,
            k,
            v,
            mask: self.optional("mask", mask.transpose()?.as_ref())?,
            fill: self.optional("fill", self.fill)?,
            slopes: self.optional("alibi_slopes", self.slopes)?,
            starts,
            pages: self.optional("block_table", pages)?,
            ranges: self.optional("mm_prefix_ranges", ranges)?,
        };
        let attention = Attention {
            scale: self.scale,
            cap: self.cap,
            window: self.window,
            longest: sequences.map_or([0; 2], |sequences| sequences.longest),
            nan_if_hidden: self.nan_if_hidden,
            precise: self.precise,
        };
        let op = Op::attention(self.name, attention, inputs, output);
        source.device.backend().submit(op)?;
        Ok((result, Shape::from_dims(&dims)))
    }

    /// As (batch or page, head, position, size).
    fn heads(&self, argument: &str, view: View, paged: bool) -> Result<View> {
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

    fn optional(&self, argument: &str, tensor: Option<&Tensor>) -> Result<Option<View>> {
        let Some(tensor) = tensor else {
            return Ok(None);
        };
        let (storage, layout) = tensor.storage_and_layout();
        let Storage::Rocm(storage) = &*storage else {
            let (name, location) = (self.name, tensor.device().location());
            bail!("{name} on ROCm: `{argument}` is on {location:?}, not on the GPU of `q`")
        };
        self.view(argument, (storage, layout)).map(Some)
    }

    fn view(&self, argument: &str, (storage, layout): (&RocmStorage, &Layout)) -> Result<View> {
        storage.view(layout, self.name).or_else(|_| {
            let (name, dtype) = (self.name, storage.dtype.as_str());
            bail!("{name} on ROCm: `{argument}` cannot be {dtype}")
        })
    }
}
