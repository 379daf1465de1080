//! LoRA against what `reference/adapters.py` stored of PEFT and PyTorch.

use crate::seeded::Recipe;
use anyhow::{ensure, Result};
use candle_core::Tensor;
use finetune::adapter::{Adapter, CONFIG, WEIGHTS};
use finetune::data::Example;
use finetune::llama::Llama;
use finetune::settings::Settings;
use finetune::trainer::Trainer;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

/// How far from zero `b` starts in the tiny model's adapters.
pub const TINY_B_SPREAD: f64 = 0.25;

#[derive(Deserialize)]
pub struct Stored {
    pub tiny: Tiny,
    /// The lines of JSONL whose tokens are SmolLM2's examples.
    pub records: Vec<Value>,
    pub lora: Training,
    /// With SmolLM2's matrices in Q4_0.
    pub qlora: Training,
}

#[derive(Deserialize)]
pub struct Tiny {
    config: Value,
    weights: BTreeMap<String, Recipe>,
    pub training: Training,
    pub adapters: BTreeMap<String, Saved>,
}

/// An adapter as PEFT saved it.
#[derive(Deserialize)]
pub struct Saved {
    pub config: Value,
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// After each of the last tokens of the first example.
    pub logits: Vec<Vec<f32>>,
}

/// Each step takes two examples, and the last two are held out.
#[derive(Deserialize)]
pub struct Training {
    pub examples: Vec<Example>,
    losses: Vec<f32>,
    norms: Vec<f32>,
    /// Before the steps, and after them.
    held_out: [f32; 2],
}

impl Stored {
    pub fn read() -> Result<Self> {
        Ok(serde_json::from_str(include_str!("../adapters.json"))?)
    }
}

/// `name` ends in `lora_A` or `lora_B`.
fn draw(name: &str, shape: &[usize], b_spread: f64) -> Result<Tensor> {
    let a_spread = (1e4 / (shape[1] as f64).sqrt()).round() / 1e4;
    let spread = if name.ends_with('B') {
        b_spread
    } else {
        a_spread
    };
    Ok(Recipe(shape.to_vec(), 0., spread).draw(name)?)
}

impl Tiny {
    pub fn write(&self, folder: &Path) -> Result<()> {
        let weights = self
            .weights
            .iter()
            .map(|(name, recipe)| Ok((name, recipe.draw(name)?)));
        let weights = weights.collect::<Result<HashMap<_, _>>>()?;
        candle_core::safetensors::save(&weights, folder.join("model.safetensors"))?;
        // Only a conversion to GGUF reads it.
        let tokenizer = r#"{"model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}}"#;
        fs::write(folder.join("tokenizer.json"), tokenizer)?;
        Ok(fs::write(
            folder.join("config.json"),
            self.config.to_string(),
        )?)
    }
}

impl Saved {
    pub fn write(&self, folder: &Path) -> Result<()> {
        let weights = self.shapes.iter().map(|(name, shape)| {
            let short = name
                .trim_start_matches("base_model.model.")
                .trim_end_matches(".weight");
            Ok((name, draw(short, shape, TINY_B_SPREAD)?))
        });
        let weights = weights.collect::<Result<HashMap<_, _>>>()?;
        candle_core::safetensors::save(&weights, folder.join(WEIGHTS))?;
        Ok(fs::write(folder.join(CONFIG), self.config.to_string())?)
    }
}

/// With the reference's settings and start.
pub fn trainer(model: Llama, b_spread: f64, batch_size: usize) -> Result<Trainer> {
    let settings = Settings {
        weight_decay: 0.1,
        clip: 1.,
        batch_size,
        dtype: model.dtype,
        ..Settings::default()
    };
    let mut adapter = Adapter::random(&model.shape, &settings.targets, 4, 12., 0)?;
    for (&(layer, projection), pair) in &mut adapter.pairs {
        for (half, matrix) in [("A", &mut pair.a), ("B", &mut pair.b)] {
            let name = format!("{}.lora_{half}", projection.module(layer));
            *matrix = draw(&name, matrix.dims(), b_spread)?;
        }
    }
    Trainer::new(model, &adapter, &settings)
}

impl Training {
    /// Takes the same steps. Each loss may be off by the share `bounds[0]` of PEFT's, and each
    /// gradient's norm by `bounds[1]`. A step has each example `times` over, which changes no mean.
    pub fn judge(
        &self,
        label: &str,
        mut trainer: Trainer,
        times: usize,
        bounds: [f32; 2],
    ) -> Result<()> {
        let examples = Vec::from_iter(&self.examples);
        let (training, held_out) = examples.split_at(2 * self.losses.len());
        let compare = |what: &str, found: f32, expected: f32, bound: f32| {
            let error = (found / expected - 1.).abs();
            let line =
                format!("{label}: {what} {found:.6}, PEFT's {expected:.6}, off by {error:.1e}");
            println!("{line}");
            ensure!(error <= bound, "{line}, which is past {bound:e}");
            Ok(())
        };
        compare(
            "held-out loss",
            trainer.loss(held_out)?,
            self.held_out[0],
            bounds[0],
        )?;
        for (index, examples) in training.chunks(2).enumerate() {
            let step = trainer.step(&examples.repeat(times), 1e-3)?;
            compare("loss", step.loss, self.losses[index], bounds[0])?;
            compare(
                "gradient norm",
                step.gradient_norm,
                self.norms[index],
                bounds[1],
            )?;
        }
        compare(
            "held-out loss",
            trainer.loss(held_out)?,
            self.held_out[1],
            bounds[0],
        )
    }
}

/// The RMS difference over the RMS of `expected`.
pub fn error(found: &Tensor, expected: &[f32]) -> Result<f32> {
    let expected = Tensor::new(expected, found.device())?;
    let size = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    Ok(size(&(found - &expected)?)? / size(&expected)?)
}
