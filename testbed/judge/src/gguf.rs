//! A case's weights as a GGUF file.

use crate::Trial;
use anyhow::{bail, Result};
use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_transformers::quantized_var_builder::VarBuilder;
use std::io::Cursor;

fn typed(value: &serde_json::Value) -> Result<Value> {
    use serde_json::Value::*;
    Ok(match value {
        String(text) => Value::String(text.clone()),
        Array(items) => Value::Array(items.iter().map(typed).collect::<Result<_>>()?),
        _ => match (value.as_u64(), value.as_f64()) {
            (Some(whole), _) => Value::U32(whole.try_into()?),
            (_, Some(real)) => Value::F32(real as f32),
            _ => bail!("GGUF has no type for {value}"),
        },
    })
}

impl Trial<'_> {
    /// Matrices are stored in the trial's dtype, and vectors in f32.
    pub fn gguf_bytes(&self) -> Result<Vec<u8>> {
        if let Some(file) = self.file {
            return Ok(file.to_vec());
        }
        let facts = &self.case.facts;
        let mut tensors = self.seeded_weights()?;
        for (name, values) in &facts.vectors {
            tensors.insert(name.clone(), Tensor::new(&values[..], &Device::Cpu)?);
        }
        let fits = |tensor: &Tensor, kind: &GgmlDType| matches!(tensor.dims(), [_, .., row] if row % kind.block_size() == 0);
        let stored = |tensor: &Tensor| match (
            self.quantized.filter(|kind| fits(tensor, kind)),
            self.dtype,
        ) {
            (Some(kind), _) => QTensor::quantize(tensor, kind),
            (_, DType::F16) if tensor.rank() > 1 => QTensor::quantize(tensor, GgmlDType::F16),
            (_, DType::BF16) if tensor.rank() > 1 => QTensor::quantize(tensor, GgmlDType::BF16),
            _ => QTensor::quantize(tensor, GgmlDType::F32),
        };
        let stored: Vec<_> = tensors.values().map(stored).collect::<Result<_, _>>()?;
        let values: Vec<_> = facts.metadata.values().map(typed).collect::<Result<_>>()?;
        let tensors = Vec::from_iter(tensors.keys().map(String::as_str).zip(&stored));
        let metadata = Vec::from_iter(facts.metadata.keys().map(String::as_str).zip(&values));
        let mut file = Cursor::new(Vec::new());
        gguf_file::write(&mut file, &metadata, &tensors)?;
        Ok(file.into_inner())
    }

    pub(crate) fn gguf(&self) -> Result<(Content, Cursor<Vec<u8>>)> {
        let mut file = Cursor::new(self.gguf_bytes()?);
        Ok((Content::read(&mut file)?, file))
    }

    /// For the quantized models that keep Transformers' names.
    pub(crate) fn quantized_weights(&self) -> Result<VarBuilder> {
        Ok(VarBuilder::from_gguf_buffer(
            &self.gguf_bytes()?,
            self.device,
        )?)
    }
}
