//! One run of a case, in one dtype on one device.

use crate::any_weights;
use crate::seeded::Recipe;
use crate::Case;
use anyhow::{Context, Result};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use model_files::folder::ModelFolder;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::HashMap;

const INPUT: &str = "input.";

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub case: &'a Case,
    pub dtype: DType,
    pub device: &'a Device,
    /// Whether the model is asked for flash attention.
    pub flash: bool,
    /// Whether to run texts of thousands of tokens, which take minutes unoptimized.
    pub long_texts: bool,
    /// What a GGUF file's matrices are stored as, where their rows allow it.
    pub quantized: Option<GgmlDType>,
    /// A GGUF file in place of the one that the case describes.
    pub file: Option<&'a [u8]>,
}

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case, dtype: DType, device: &'a Device) -> Self {
        Self {
            case,
            dtype,
            device,
            flash: false,
            long_texts: false,
            quantized: None,
            file: None,
        }
    }

    fn folder(&self) -> Result<Option<ModelFolder>> {
        let name = self.case.facts.hub.as_deref();
        name.map(|name| model_files::hub::download(name).map(ModelFolder))
            .transpose()
    }

    pub(crate) fn settings(&self) -> Result<Value> {
        let mut settings = match self.folder()? {
            Some(folder) => folder.config()?,
            None => self.case.facts.config.clone(),
        };
        if self.flash {
            settings["use_flash_attn"] = true.into();
        }
        Ok(settings)
    }

    pub(crate) fn config<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_value(self.settings()?)?)
    }

    /// A config within the config, such as `text_config`.
    pub(crate) fn part<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        Ok(serde_json::from_value(self.settings()?[key].take())?)
    }

    pub(crate) fn seeded_weights(&self) -> Result<HashMap<String, Tensor>> {
        let weights = self.case.facts.seeded.iter();
        let weights = weights.filter(|(name, _)| !name.starts_with(INPUT));
        let draw = |(name, recipe): (&String, &Recipe)| Ok((name.clone(), recipe.draw(name)?));
        weights.map(draw).collect()
    }

    pub(crate) fn weights(&self) -> Result<VarBuilder<'static>> {
        let Self { dtype, device, .. } = *self;
        Ok(match (self.folder()?, &self.case.facts.reference) {
            (Some(folder), _) => folder.weights(dtype, device)?,
            (None, Some(_)) => VarBuilder::from_tensors(self.seeded_weights()?, dtype, device),
            (None, None) => any_weights::weights(dtype, device),
        })
    }

    pub(crate) fn ids(&self, name: &str) -> Result<Tensor> {
        let ids = self.case.tensors.get(&format!("in.{name}"));
        let ids = ids.with_context(|| format!("the case has no input {name}"))?;
        Ok(ids.to_dtype(DType::U32)?.to_device(self.device)?)
    }

    pub(crate) fn floats(&self, name: &str) -> Result<Tensor> {
        let name = format!("{INPUT}{name}");
        let recipe = self.case.facts.seeded.get(&name);
        let values = recipe.with_context(|| format!("the case has no {name}"))?;
        Ok(values
            .draw(&name)?
            .to_dtype(self.dtype)?
            .to_device(self.device)?)
    }
}
