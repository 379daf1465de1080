//! Attention's settings, and attention in ordinary ops. For candle-nn and candle-flash-attn. Not a
//! stable API.

use crate::composite::working_dtype;
use crate::{bail, Result, Tensor, D};
use std::ops::Range;

/// The scores that ordinary ops hold at a time, unless one query has more.
const MAX_SCORES: usize = 1 << 23;

/// What an error calls them. They have no gradient.
pub const LEARNT_SLOPES: &str = "the ALiBi slopes of flash-attn";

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

/// All of an attention but `q`, `k` and `v`. See `rocm_backend::Attention`.
#[derive(Clone, Copy, Default)]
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

impl Settings<'_> {
    /// For a device that has no kernel. The operands are (batch, head, position, size).
    pub fn by_ops(&self, [q, k, v]: [&Tensor; 3]) -> Result<Tensor> {
        let ((batch, heads, queries, size), (_, key_heads, keys, _)) = (q.dims4()?, k.dims4()?);
        let fits = k.dims() == [batch, key_heads, keys, size]
            && v.dims4()? == (batch, key_heads, keys, v.dim(3)?)
            && key_heads > 0
            && heads % key_heads == 0;
        let is_alike = k.dtype() == q.dtype() && v.dtype() == q.dtype() && q.dtype().is_float();
        if !fits || !is_alike {
            let [q, k, v] = [q, k, v].map(|x| format!("{}{:?}", x.dtype().as_str(), x.dims()));
            bail!(
                "{}: `q` {q}, `k` {k} and `v` {v} do not fit together",
                self.name
            )
        }
        let wide = |x: &Tensor| x.detach().to_dtype(working_dtype(q.dtype()))?.contiguous();
        let (k, v, mask) = (wide(k)?, wide(v)?, self.mask.map(Tensor::detach));
        let mask = mask.as_ref();
        let runs = self.runs_of_queries(q, &k)?.map(|rows| {
            let own = wide(&q.narrow(2, rows.start, rows.len())?)?;
            let run = Settings { mask, ..*self }.of_run([&own, &k, &v], rows.start, queries)?;
            run.to_dtype(q.dtype())
        });
        match runs.collect::<Result<Vec<_>>>()? {
            runs if runs.is_empty() => {
                Tensor::zeros((batch, heads, queries, v.dim(3)?), q.dtype(), q.device())
            }
            runs => Tensor::cat(&runs, 2),
        }
    }

    /// There are none if there are no scores.
    pub(crate) fn runs_of_queries(
        &self,
        q: &Tensor,
        k: &Tensor,
    ) -> Result<impl Iterator<Item = Range<usize>>> {
        let (batch, heads, queries, _) = q.dims4()?;
        let scores_per_query = batch.saturating_mul(heads).saturating_mul(k.dim(2)?);
        let (end, step) = match MAX_SCORES.checked_div(scores_per_query) {
            Some(step) => (queries, step.max(1)),
            None => (0, 1),
        };
        Ok(((0..end).step_by(step)).map(move |start| start..end.min(start + step)))
    }

    /// For the queries from number `first` on, of `queries` in all.
    pub(crate) fn of_run(
        &self,
        [q, k, v]: [&Tensor; 3],
        first: usize,
        queries: usize,
    ) -> Result<Tensor> {
        let ((batch, heads, rows, size), (_, key_heads, keys, _)) = (q.dims4()?, k.dims4()?);
        let (dtype, device) = (q.dtype(), q.device());
        let (by_head, by_group) = (
            [batch, heads, rows],
            [batch, key_heads, heads / key_heads * rows],
        );
        let shaped =
            |x: &Tensor, outer: [usize; 3], last| x.reshape([&outer[..], &[last]].concat());
        let scores = shaped(&shaped(q, by_group, size)?.matmul(&k.t()?)?, by_head, keys)?;
        let mut scores = (scores * f64::from(self.scale))?;
        if let Some(cap) = self.softcap.map(f64::from) {
            scores = ((scores / cap)?.tanh()? * cap)?;
        }

        // The last query stands at the last key.
        let start = (first + keys) as i64 - queries as i64;
        let places = Tensor::arange(start, start + rows as i64, device)?.unsqueeze(1)?;
        let ahead = Tensor::arange(0, keys as i64, device)?.broadcast_sub(&places)?;
        if let Some(slopes) = self.alibi_slopes {
            let slopes = slopes.to_dtype(dtype)?.reshape((heads, 1, 1))?;
            scores =
                scores.broadcast_sub(&ahead.to_dtype(dtype)?.abs()?.broadcast_mul(&slopes)?)?;
        }
        let hidden = Tensor::new(f32::NEG_INFINITY, device)?.to_dtype(dtype)?;
        let show = |scores: &Tensor, shown: &Tensor| {
            let shape = scores.shape();
            (shown.broadcast_as(shape)?).where_cond(scores, &hidden.broadcast_as(shape)?)
        };
        if let Some(mask) = self.mask {
            let whole = mask.broadcast_as((batch, heads, queries, keys))?;
            // Narrowed first, so that a mask's gradient is never as large as all the scores.
            let own = match mask.rank() >= 2 && mask.dim(D::Minus2)? == whole.dim(2)? {
                true => mask.narrow(D::Minus2, first, rows)?,
                false => mask.clone(),
            };
            scores = match own.dtype().is_int() {
                true => show(&scores, &own)?,
                false => scores.broadcast_add(&own.to_dtype(dtype)?)?,
            };
        }
        let [left, right] = (self.window).map(|reach| Some(reach?.min(keys + queries) as i64));
        if let Some(left) = left {
            scores = show(&scores, &ahead.ge(-left)?)?;
        }
        if let Some(right) = right {
            scores = show(&scores, &ahead.le(right)?)?;
        }

        // A row that sees no key gives zeros.
        let peaks = scores.detach().max_keepdim(3)?;
        let is_hidden = peaks.eq(f64::NEG_INFINITY)?;
        let peaks = is_hidden.where_cond(&peaks.zeros_like()?, &peaks)?;
        let weights = scores.broadcast_sub(&peaks)?.exp()?;
        let totals = (weights.sum_keepdim(3)? + is_hidden.to_dtype(dtype)?)?;
        let weights = shaped(&weights.broadcast_div(&totals)?, by_group, keys)?;
        shaped(&weights.matmul(v)?, by_head, v.dim(3)?)
    }
}
