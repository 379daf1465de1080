//! Masks and sliding windows that several models share.

use candle::autograd::without_gradient;
use candle::{bail, DType, Device, Result, Tensor};
use candle_nn::kv_cache::RawInterleavedKvCache;

/// Far below any score, yet finite in `dtype` with a score added, so that a query that may see no
/// key at all gets numbers and not NaN.
pub(crate) fn masked_score(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => -32768.,
        _ => -1e30,
    }
}

/// What to add to the scores, for a mask that is not zero where a key may be seen.
pub(crate) fn additive_mask(visible: &Tensor, dtype: DType) -> Result<Tensor> {
    visible.eq(0u8)?.to_dtype(dtype)? * masked_score(dtype)
}

/// Hides the pads from every head and query. `padding` has a row of keys for each sequence, and is
/// zero at pads.
pub(crate) fn padding_mask(padding: &Tensor, dtype: DType) -> Result<Tensor> {
    let (batch, keys) = padding.dims2()?;
    additive_mask(padding, dtype)?.reshape((batch, 1, 1, keys))
}

/// For `queries` that follow `offset` cached keys. One query sees every key, and needs no mask.
pub(crate) fn causal_mask(
    queries: usize,
    offset: usize,
    dtype: DType,
    device: &Device,
) -> Result<Option<Tensor>> {
    let build = || crate::utils::build_additive_causal_mask(queries, offset, None, device, dtype);
    (queries > 1).then(build).transpose()
}

/// For the last `queries` of `keys` positions, how far back each key is.
fn distances(queries: usize, keys: usize, device: &Device) -> Result<Tensor> {
    let Some(first) = keys.checked_sub(queries) else {
        bail!("{queries} queries cannot be the last of {keys} keys")
    };
    let queries = Tensor::arange(first as i64, keys as i64, device)?.unsqueeze(1)?;
    queries.broadcast_sub(&Tensor::arange(0, keys as i64, device)?)
}

/// Joins causality with [`padding_mask`]. The queries are the last positions.
pub(crate) fn padded_causal_mask(padding: &Tensor, queries: usize, dtype: DType) -> Result<Tensor> {
    let pads = padding_mask(padding, dtype)?;
    let is_future = distances(queries, padding.dim(1)?, padding.device())?.lt(0i64)?;
    hide(&is_future, &pads)
}

fn hide(is_hidden: &Tensor, mask: &Tensor) -> Result<Tensor> {
    let shape = (mask.shape()).broadcast_shape_binary_op(is_hidden.shape(), "mask")?;
    let never = Tensor::new(f32::NEG_INFINITY, mask.device())?.to_dtype(mask.dtype())?;
    let (never, mask) = (never.broadcast_as(&shape)?, mask.broadcast_as(&shape)?);
    is_hidden.broadcast_as(shape)?.where_cond(&never, &mask)
}

/// How many keys a query sees, its own included. `None` is all before it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Window(Option<usize>);

impl Window {
    pub fn new(size: Option<usize>) -> Result<Self> {
        if size == Some(0) {
            bail!("sliding_window must be positive")
        }
        Ok(Self(size))
    }

    /// Drops the keys and values that none of the last `queries` positions sees, and narrows the
    /// additive causal `mask` to the rest. They are (batch, head, position, element).
    pub fn slide(
        self,
        (keys, values): (Tensor, Tensor),
        mask: Option<&Tensor>,
        queries: usize,
    ) -> Result<(Tensor, Tensor, Option<Tensor>)> {
        let Some(size) = self.0 else {
            return Ok((keys, values, mask.cloned()));
        };
        let kept = keys.dim(2)?.min((size - 1).saturating_add(queries));
        let last = |x: &Tensor, dim: usize| match x.dim(dim)?.checked_sub(kept) {
            None | Some(0) => Ok(x.clone()),
            Some(dropped) => x.narrow(dim, dropped, kept)?.contiguous(),
        };
        let mut mask = mask
            .map(|m| last(m, m.rank().saturating_sub(1)))
            .transpose()?;
        if kept > size {
            let is_past = distances(queries, kept, keys.device())?.ge(size as i64)?;
            let open = || Tensor::zeros((), keys.dtype(), keys.device());
            mask = Some(hide(&is_past, &mask.map_or_else(open, Ok)?)?);
        }
        Ok((last(&keys, 2)?, last(&values, 2)?, mask))
    }

    /// Causal flash attention of (batch, position, head, element), within this window.
    #[cfg(feature = "flash-attn")]
    pub fn flash(
        self,
        [q, k, v]: [&Tensor; 3],
        scale: f32,
        softcap: Option<f64>,
    ) -> Result<Tensor> {
        let (left, right) = (self.0.map(|size| size - 1), Some(0));
        match softcap {
            None => candle_flash_attn::flash_attn_windowed(q, k, v, scale, left, right),
            Some(cap) => candle_flash_attn::flash_attn_alibi_windowed_softcap(
                q, k, v, None, scale, left, right, cap as f32,
            ),
        }
    }

    #[cfg(not(feature = "flash-attn"))]
    pub fn flash(self, _: [&Tensor; 3], _: f32, _: Option<f64>) -> Result<Tensor> {
        without_flash()
    }
}

#[cfg(not(feature = "flash-attn"))]
pub(crate) fn without_flash() -> Result<Tensor> {
    bail!("use_flash_attn needs the feature flash-attn, or rocm-flash-attn")
}

/// The keys and values of a CPU's raw cache, as (position, head, key and value). No other cache
/// holds the tokens that were decoded one by one. `k` and `v` are the last that were written.
pub(crate) fn raw_cache(cache: &RawInterleavedKvCache, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let (_, heads, _, head) = k.dims4()?;
    let all = Tensor::from_slice(cache.data(), (cache.len(), heads, 2 * head), k.device())?;
    Ok(without_gradient("RawInterleavedKvCache", all, &[k, v]))
}
