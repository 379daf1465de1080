//! An adapter as PEFT saves it: a folder with a config and one safetensors file.

use super::config::Config;
use super::matrices::{Adapter, Pair};
use crate::shape::{Projection, Shape};
use crate::tensor_file::{self, Tensors};
use anyhow::{bail, ensure, Context, Result};
use candle_core::{DType, Device};
use model_files::folder::ModelFolder;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub const CONFIG: &str = "adapter_config.json";
pub const WEIGHTS: &str = "adapter_model.safetensors";

fn names(layer: usize, projection: Projection) -> [String; 2] {
    let module = projection.module(layer);
    ["A", "B"].map(|half| format!("base_model.model.{module}.lora_{half}.weight"))
}

impl Adapter {
    /// Onto the CPU, in f32, for a model of this shape.
    pub fn load(folder: &Path, shape: &Shape) -> Result<Self> {
        let load = || {
            let json = ModelFolder(folder.to_owned()).json(CONFIG)?;
            ensure!(!json.is_null(), "it has no {CONFIG}");
            let config = Config::parse(json).context(CONFIG)?;
            let path = folder.join(WEIGHTS);
            ensure!(
                path.exists(),
                "it has no {WEIGHTS}, the only form of weights that is read"
            );
            let tensors = candle_core::safetensors::load(path, &Device::Cpu).context(WEIGHTS)?;
            Self::assemble(&config, tensors, shape)
        };
        ensure!(
            folder.is_dir(),
            "{} is not an adapter's folder",
            folder.display()
        );
        load().with_context(|| format!("cannot use the adapter in {}", folder.display()))
    }

    fn assemble(config: &Config, tensors: Tensors, shape: &Shape) -> Result<Self> {
        let (rank, targets) = (config.r.get(), config.targets());
        let adapter = Self {
            rank,
            alpha: config.lora_alpha,
            is_rank_stabilized: config.use_rslora,
            pairs: BTreeMap::new(),
        };
        adapter.with_tensors(tensors, shape, targets.as_ref())
    }

    /// With these matrices for its own. Without `targets`, any projection may have a pair or none.
    pub(crate) fn with_tensors(
        mut self,
        mut tensors: Tensors,
        shape: &Shape,
        targets: Option<&BTreeSet<Projection>>,
    ) -> Result<Self> {
        let layers = shape.layers;
        self.pairs.clear();
        for (layer, projection) in (0..layers).flat_map(|at| Projection::ALL.map(|p| (at, p))) {
            let [a, b] = names(layer, projection);
            let is_present = tensors.contains_key(&a) || tensors.contains_key(&b);
            if !targets.map_or(is_present, |targets| targets.contains(&projection)) {
                continue;
            }
            let mut take = |name: &str, dims: [usize; 2]| {
                let Some(tensor) = tensors.remove(name) else {
                    bail!("it does not fit a model of {layers} layers: it has no {name}")
                };
                ensure!(
                    tensor.dims() == dims,
                    "it does not fit the model: {name} is {:?}, and must be {dims:?}",
                    tensor.dims()
                );
                ensure!(tensor.dtype().is_float(), "{name} does not hold floats");
                let tensor = tensor.to_dtype(DType::F32)?;
                let values = tensor.flatten_all()?.to_vec1::<f32>()?;
                ensure!(
                    values.into_iter().all(f32::is_finite),
                    "{name} is not finite"
                );
                Ok(tensor)
            };
            let (outputs, inputs) = shape.of(projection);
            let (a, b) = (
                take(&a, [self.rank, inputs])?,
                take(&b, [outputs, self.rank])?,
            );
            self.pairs.insert((layer, projection), Pair { a, b });
        }
        if let Some(name) = tensors.keys().min() {
            bail!("{name} is not LoRA on a targeted projection of the model's {layers} layers")
        }
        ensure!(!self.pairs.is_empty(), "it has no matrices");
        Ok(self)
    }

    /// Under PEFT's names.
    pub(crate) fn tensors(&self) -> Tensors {
        let names = self.pairs.keys().flat_map(|&(layer, p)| names(layer, p));
        names
            .zip(self.matrices().map(|matrix| matrix.detach()))
            .collect()
    }

    /// The bytes of [`WEIGHTS`].
    pub fn weights_file(&self) -> Result<Vec<u8>> {
        tensor_file::serialize(&self.tensors(), "format", "pt")
    }

    /// The text of [`CONFIG`], for an adapter that has the same projections in every layer.
    pub fn config_file(&self, model_name: &str) -> String {
        let targets = BTreeSet::from_iter(self.pairs.keys().map(|(_, p)| p.name()));
        // PEFT declares alpha as an integer, and other readers hold it to that.
        let whole = Some(self.alpha as u32).filter(|&whole| f64::from(whole) == self.alpha);
        let config = json!({
            "base_model_name_or_path": model_name,
            "bias": "none",
            "inference_mode": true,
            "lora_alpha": whole.map_or(json!(self.alpha), |whole| json!(whole)),
            "lora_dropout": 0.0,
            "peft_type": "LORA",
            "r": self.rank,
            "target_modules": targets,
            "task_type": "CAUSAL_LM",
            "use_rslora": self.is_rank_stabilized,
        });
        format!("{config:#}\n")
    }
}
