//! The angles of rotary position embeddings, with the kinds of scaling that checkpoints use.

use candle::{bail, DType, Device, Result, Tensor};
use std::f64::consts::TAU;

/// Tables are built whole, so a file must not be able to ask for any size.
pub(crate) const MAX_POSITIONS: usize = 1 << 22;

/// One row for each position. Always f32: bf16 cannot count past 256, nor f16 past 2,048.
pub(crate) fn angles(inv_freq: &[f32], positions: usize, device: &Device) -> Result<Tensor> {
    if positions > MAX_POSITIONS {
        bail!("a context of {positions} positions is past the limit of {MAX_POSITIONS}")
    }
    let positions = Tensor::arange(0u32, positions as u32, device)?.to_dtype(DType::F32)?;
    let inv_freq = Tensor::new(inv_freq, device)?;
    positions.unsqueeze(1)?.broadcast_mul(&inv_freq)
}

#[derive(Debug, Clone)]
pub struct Rope {
    theta: f64,
    inv_freq: Vec<f64>,
    /// Multiplies the sines and cosines.
    gain: f64,
}

/// YaRN slows the frequencies that turn fewer than `beta_slow` times in the original context, keeps
/// those that turn more than `beta_fast` times, and blends those between.
pub struct Yarn {
    pub factor: f64,
    pub original_context: f64,
    pub beta_fast: f64,
    pub beta_slow: f64,
}

impl Yarn {
    pub fn new(factor: f64, original_context: f64) -> Self {
        Self {
            factor,
            original_context,
            beta_fast: 32.,
            beta_slow: 1.,
        }
    }

    /// From a config's `rope_scaling`.
    pub fn from_config(scaling: &serde_json::Value) -> Result<Self> {
        let real = |key: &str| scaling[key].as_f64();
        let is_yarn = scaling["rope_type"] == "yarn" || scaling["type"] == "yarn";
        let is_plain = real("attention_factor")
            .or(real("mscale_all_dim"))
            .is_none();
        let sizes = real("factor").zip(real("original_max_position_embeddings"));
        let Some((factor, original)) = sizes.filter(|_| is_yarn && is_plain) else {
            bail!("rope_scaling is {scaling}, and this model supports only plain YaRN")
        };
        let yarn = Self::new(factor, original);
        Ok(Self {
            beta_fast: real("beta_fast").unwrap_or(yarn.beta_fast),
            beta_slow: real("beta_slow").unwrap_or(yarn.beta_slow),
            ..yarn
        })
    }
}

impl Rope {
    /// `dim` elements of each head turn.
    pub fn new(dim: usize, theta: f64) -> Self {
        let inv_freq = |i: usize| theta.powf(-(i as f64) / dim as f64);
        Self {
            theta,
            inv_freq: (0..dim).step_by(2).map(inv_freq).collect(),
            gain: 1.,
        }
    }

    pub fn with_gain(self, gain: f64) -> Self {
        Self { gain, ..self }
    }

    pub fn linear(mut self, factor: f64) -> Self {
        self.inv_freq.iter_mut().for_each(|freq| *freq /= factor);
        self
    }

    /// Slows each frequency by a factor of its own. `name` is where those come from.
    pub fn slowed(mut self, name: &str, factors: &[f32]) -> Result<Self> {
        let (given, needed) = (factors.len(), self.inv_freq.len());
        if given != needed || !factors.iter().all(|&factor| factor > 0.) {
            bail!("{name} has {given} entries, and must have {needed} that are positive")
        }
        for (freq, &factor) in self.inv_freq.iter_mut().zip(factors) {
            *freq /= f64::from(factor);
        }
        Ok(self)
    }

    pub fn yarn(mut self, yarn: &Yarn) -> Self {
        let pairs = self.inv_freq.len() as f64;
        let index_of = |turns: f64| pairs * (yarn.original_context / (turns * TAU)).log(self.theta);
        let first = index_of(yarn.beta_fast).floor().max(0.);
        let last = index_of(yarn.beta_slow).ceil().min(2. * pairs - 1.);
        let span = if first == last { 1e-3 } else { last - first };
        for (index, freq) in self.inv_freq.iter_mut().enumerate() {
            let slowed = ((index as f64 - first) / span).clamp(0., 1.);
            *freq *= 1. - slowed + slowed / yarn.factor;
        }
        self.with_gain(1. + 0.1 * yarn.factor.max(1.).ln())
    }

    /// The cosines and the sines.
    pub fn tables(&self, positions: usize, dtype: DType, dev: &Device) -> Result<(Tensor, Tensor)> {
        let inv_freq: Vec<f32> = self.inv_freq.iter().map(|&freq| freq as f32).collect();
        let angles = angles(&inv_freq, positions, dev)?;
        let scaled = |table: Tensor| (table * self.gain)?.to_dtype(dtype);
        Ok((scaled(angles.cos()?)?, scaled(angles.sin()?)?))
    }
}

/// Tables that may depend on the length of the text. LongRoPE has one pair for a text that fits the
/// original context, and another for every position of a longer one.
#[derive(Debug, Clone)]
pub(crate) struct TablesByLength {
    short: Option<(Tensor, Tensor)>,
    long: (Tensor, Tensor),
}

impl TablesByLength {
    pub fn single(tables: (Tensor, Tensor)) -> Self {
        Self {
            short: None,
            long: tables,
        }
    }

    /// `contexts` are the original one and the extended one.
    pub fn longrope(
        [short, long]: [Rope; 2],
        [original, extended]: [usize; 2],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let growth = (extended as f64 / original as f64).max(1.);
        let gain = (1. + growth.log(original as f64)).sqrt();
        Ok(Self {
            short: Some(short.with_gain(gain).tables(original, dtype, device)?),
            long: long.with_gain(gain).tables(extended, dtype, device)?,
        })
    }

    fn short_context(&self) -> Option<usize> {
        self.short.as_ref().map(|(cos, _)| cos.dims()[0])
    }

    /// The cosines and sines of the last `length` positions of a text.
    pub fn last(&self, offset: usize, length: usize) -> Result<(Tensor, Tensor)> {
        let fits = |_: &_| Some(offset + length) <= self.short_context();
        let (cos, sin) = self.short.as_ref().filter(fits).unwrap_or(&self.long);
        Ok((
            cos.narrow(0, offset, length)?,
            sin.narrow(0, offset, length)?,
        ))
    }

    pub fn history(&self) -> History {
        History {
            short_context: self.short_context(),
            chunks: Vec::new(),
            length: 0,
        }
    }
}

/// The tokens of a text that LongRoPE has read with its short tables.
#[derive(Debug, Clone)]
pub(crate) struct History {
    short_context: Option<usize>,
    chunks: Vec<Tensor>,
    length: usize,
}

impl History {
    /// If these ids take the text past the original context, gives the whole text. It must be read
    /// again from the start, since the cached keys do not fit queries of the long tables.
    pub fn outgrown_by(&mut self, ids: &Tensor, offset: usize) -> Result<Option<Tensor>> {
        let Some(context) = self.short_context else {
            return Ok(None);
        };
        if offset != self.length {
            (self.chunks, self.length) = (Vec::new(), 0);
        }
        if offset != self.length {
            return Ok(None);
        }
        self.chunks.push(ids.clone());
        self.length += ids.dim(1)?;
        if self.length <= context {
            return Ok(None);
        }
        let chunks = std::mem::take(&mut self.chunks);
        self.length = 0;
        (offset > 0).then(|| Tensor::cat(&chunks, 1)).transpose()
    }
}
