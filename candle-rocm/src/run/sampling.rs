//! The options that say how a token is picked.

use candle_transformers::generation::Sampling;
use model_files::generate::Generator;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;

/// llama.cpp's and ollama's.
const USUAL_TEMPERATURE: f64 = 0.8;
/// Below this, the logits' quotients could overflow, and the likeliest token is all but certain.
const MIN_TEMPERATURE: f64 = 1e-7;
/// The likeliest token alone has more than this.
const MIN_TOP_P: f64 = 1e-9;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Zero takes the likeliest token [default: 0, or 0.8 with --top-p or --top-k]
    #[arg(long, alias = "temp", value_parser = |text: &str| within(text, 0. ..=1e6))]
    temperature: Option<f64>,
    /// Draw only among the likeliest tokens that have this probability together
    #[arg(long, value_parser = |text: &str| within(text, 0. ..=1.))]
    top_p: Option<f64>,
    /// Draw only among so many of the likeliest tokens
    #[arg(long)]
    top_k: Option<NonZeroUsize>,
    /// The same seed draws the same text [default: a new one, which is printed]
    #[arg(long)]
    seed: Option<u64>,
}

fn within(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!(
            "it must be a number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

impl Options {
    fn sampling(&self) -> Sampling {
        let is_narrowed = self.top_p.is_some() || self.top_k.is_some();
        let temperature = self
            .temperature
            .or(is_narrowed.then_some(USUAL_TEMPERATURE));
        let temperature = temperature.unwrap_or(0.);
        match (self.top_k.map(NonZeroUsize::get), self.top_p) {
            _ if temperature < MIN_TEMPERATURE || self.top_p.is_some_and(|p| p < MIN_TOP_P) => {
                Sampling::ArgMax
            }
            (None, None) => Sampling::All { temperature },
            (Some(k), None) => Sampling::TopK { k, temperature },
            (None, Some(p)) => Sampling::TopP { p, temperature },
            (Some(k), Some(p)) => Sampling::TopKThenTopP { k, p, temperature },
        }
    }

    pub fn apply(&self, generator: &mut Generator) {
        let (sampling, seed) = (self.sampling(), self.seed.unwrap_or_else(rand::random));
        if sampling != Sampling::ArgMax && self.seed.is_none() {
            eprintln!("Drawing with --seed {seed}");
        }
        generator.sample(sampling, seed);
    }
}
