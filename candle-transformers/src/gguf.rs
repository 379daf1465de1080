//! What every loader of a GGUF model must check, and the settings that they share.

use crate::rope::{Rope, Yarn, MAX_POSITIONS};
use candle::quantized::gguf_file::{Content, Value};
use candle::quantized::QTensor;
use candle::{bail, Context, Device, Result};
use std::io::{Read, Seek};

/// Far more than any model's heads, head size, experts or taps.
const MAX_COUNT: u64 = 1 << 16;

/// Refuses a part of a split model, and sizes that would divide by zero or take all memory.
pub fn check(file: &Content) -> Result<()> {
    file.check_whole()?;
    let number = |key: &str| file.metadata.get(key).and_then(|value| value.to_u64().ok());
    for key in file.metadata.keys() {
        let (Some(value), Some((arch, name))) = (number(key), key.split_once('.')) else {
            continue;
        };
        let allowed = match name {
            "block_count" => 1..=file.tensor_infos.len() as u64,
            "context_length" | "embedding_length" => 1..=MAX_POSITIONS as u64,
            "expert_count" | "expert_used_count" => 0..=MAX_COUNT,
            "attention.head_count"
            | "attention.head_count_kv"
            | "attention.key_length"
            | "attention.sliding_window_type"
            | "attention.sliding_window_pattern"
            | "rope.dimension_count"
            | "shortconv.l_cache" => 1..=MAX_COUNT,
            _ => continue,
        };
        if !allowed.contains(&value) {
            let (least, most) = allowed.into_inner();
            bail!("{key} is {value}, and for this file must be from {least} to {most}")
        }
        let heads = number(&format!("{arch}.attention.head_count"));
        if name == "attention.head_count_kv" && heads.is_some_and(|heads| heads % value != 0) {
            bail!("{key} is {value}, which does not divide the number of heads")
        }
    }
    Ok(())
}

/// `None` only if the file names no such tensor. One that cannot be read is an error.
pub(crate) fn optional(
    file: &Content,
    reader: &mut (impl Read + Seek),
    name: &str,
    device: &Device,
) -> Result<Option<QTensor>> {
    let is_named = file.tensor_infos.contains_key(name);
    is_named
        .then(|| file.tensor(reader, name, device))
        .transpose()
}

/// The settings of one architecture, such as `llama`.
pub struct Settings<'a> {
    pub file: &'a Content,
    pub arch: &'a str,
}

impl Settings<'_> {
    fn get<T>(&self, name: &str, read: impl Fn(&Value) -> Result<T>) -> Result<Option<T>> {
        let key = format!("{}.{name}", self.arch);
        let value = self.file.metadata.get(&key).map(read).transpose();
        value.with_context(|| format!("cannot read {key}"))
    }

    pub fn size(&self, name: &str) -> Result<Option<usize>> {
        self.get(name, |value| Ok(value.to_u64()? as usize))
    }

    pub fn real(&self, name: &str) -> Result<Option<f64>> {
        self.get(name, |value| match value {
            Value::F64(real) => Ok(*real),
            other => Ok(other.to_f32()?.into()),
        })
    }

    /// Zero stands for no window.
    pub fn window(&self) -> Result<Option<usize>> {
        Ok(self
            .size("attention.sliding_window")?
            .filter(|&size| size > 0))
    }

    /// Refuses a file that has any of these tensors, which the loader would leave out.
    pub fn without(&self, tensors: &[&str]) -> Result<()> {
        let is_present = |name: &&&str| self.file.tensor_infos.contains_key(**name);
        match tensors.iter().find(is_present) {
            Some(name) => bail!("the tensor {name} is not supported for {}", self.arch),
            None => Ok(()),
        }
    }

    pub fn slowed(&self, rope: Rope, name: &str, reader: &mut (impl Read + Seek)) -> Result<Rope> {
        match optional(self.file, reader, name, &Device::Cpu)? {
            Some(factors) => rope.slowed(name, &factors.dequantize(&Device::Cpu)?.to_vec1()?),
            None => Ok(rope),
        }
    }

    /// With the file's base and scaling. `theta` is the base where the file gives none.
    pub fn rope(&self, dim: usize, theta: f64, reader: &mut (impl Read + Seek)) -> Result<Rope> {
        self.without(&["rope_factors_long.weight"])?;
        let rope = Rope::new(dim, self.real("rope.freq_base")?.unwrap_or(theta));
        let rope = self.slowed(rope, "rope_freqs.weight", reader)?;
        let factor = (self.real("rope.scaling.factor")?).or(self.real("rope.scale_linear")?);
        // As in llama.cpp, zero stands for no factor, and a factor with no type is linear.
        let factor = factor.filter(|&factor| factor != 0.).unwrap_or(1.);
        let kind = self.get("rope.scaling.type", |kind| kind.to_string().cloned())?;
        let rope = match kind.as_deref().unwrap_or("linear") {
            "none" => rope,
            "linear" => rope.linear(factor),
            "yarn" => rope.yarn(&self.yarn(factor)?),
            kind => bail!("{}.rope.scaling.type {kind:?} is not supported", self.arch),
        };
        for name in [
            "attn_factor",
            "yarn_attn_factor",
            "yarn_ext_factor",
            "yarn_log_multiplier",
        ] {
            let name = format!("rope.scaling.{name}");
            if self.real(&name)?.is_some_and(|value| value != 1.) {
                bail!("{}.{name} is not supported", self.arch)
            }
        }
        Ok(rope)
    }

    /// For a file that has LongRoPE's factors, which go with no other scaling.
    pub fn longrope_base(&self, dim: usize, theta: f64) -> Result<Rope> {
        match self
            .get("rope.scaling.type", |kind| kind.to_string().cloned())?
            .as_deref()
        {
            None | Some("none" | "longrope") => Ok(Rope::new(
                dim,
                self.real("rope.freq_base")?.unwrap_or(theta),
            )),
            Some(kind) => bail!(
                "{}.rope.scaling.type {kind:?} is not supported with LongRoPE",
                self.arch
            ),
        }
    }

    fn yarn(&self, factor: f64) -> Result<Yarn> {
        let original = self.size("rope.scaling.original_context_length")?;
        let original = original.or(self.size("context_length")?);
        let original = original.context("YaRN needs rope.scaling.original_context_length")?;
        let yarn = Yarn::new(factor, original as f64);
        Ok(Yarn {
            beta_fast: self
                .real("rope.scaling.yarn_beta_fast")?
                .unwrap_or(yarn.beta_fast),
            beta_slow: self
                .real("rope.scaling.yarn_beta_slow")?
                .unwrap_or(yarn.beta_slow),
            ..yarn
        })
    }
}
