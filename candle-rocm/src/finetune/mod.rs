//! `candle-rocm finetune` trains a LoRA adapter for a Llama model on `Device::Rocm`.

mod progress;
mod ranks;

use crate::{gpu, render};
use anyhow::{ensure, Result};
use candle_core::rocm_backend::Communicator;
use candle_core::DType;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use finetune::data::DataFile;
use finetune::job::{Extent, HeldOut, Job};
use finetune::peers::Alone;
use finetune::settings::Settings;
use finetune::shape::Projection;
use progress::Progress;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// A Llama model: OWNER/NAME on huggingface.co, a folder, or for QLoRA a GGUF file
    model: PathBuf,
    /// Plain text, or JSONL with `text`, `messages`, or `prompt` and `completion` [default: 40 built-in examples]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// The adapter's folder. If it holds an earlier run, that resumes
    #[arg(long, value_name = "FOLDER", default_value = "adapter")]
    output: PathBuf,
    /// How many of the examples only measure the loss [default: a tenth, up to 100]
    #[arg(long, value_name = "N")]
    hold_out: Option<usize>,
    /// Measure the loss on this file, and train on all the examples
    #[arg(long, value_name = "FILE", conflicts_with = "hold_out")]
    eval_data: Option<PathBuf>,
    /// Passes over the data
    #[arg(long, value_name = "N", default_value = "3")]
    epochs: NonZeroUsize,
    /// Updates in all, in place of --epochs
    #[arg(long, value_name = "N", conflicts_with = "epochs")]
    steps: Option<NonZeroUsize>,
    /// The steps between saves
    #[arg(long, value_name = "N", default_value = "50")]
    save_every: NonZeroUsize,
    /// The inner size of the adapter's matrices
    #[arg(long, value_name = "N", default_value_t = Settings::default().rank)]
    rank: usize,
    /// The adapter is scaled by alpha over the rank
    #[arg(long, default_value_t = Settings::default().alpha)]
    alpha: f64,
    /// The projections to adapt in each layer
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_values_t = Settings::default().targets)]
    targets: Vec<Projection>,
    /// AdamW's learning rate
    #[arg(long, value_name = "RATE", default_value_t = Settings::default().learning_rate)]
    learning_rate: f64,
    /// The steps over which the learning rate rises
    #[arg(long, value_name = "N", default_value_t = Settings::default().warmup)]
    warmup: usize,
    /// Lower the learning rate along a cosine, to reach zero at the end
    #[arg(long)]
    cosine: bool,
    /// AdamW's weight decay
    #[arg(long, value_name = "RATE", default_value_t = Settings::default().weight_decay)]
    weight_decay: f64,
    /// The largest norm of the gradient, or 0 for any
    #[arg(long, value_name = "NORM", default_value_t = Settings::default().clip)]
    clip: f64,
    /// The examples that are on the GPU at once
    #[arg(long, value_name = "N", default_value_t = Settings::default().batch_size)]
    batch_size: usize,
    /// The batches in each step
    #[arg(long, value_name = "N", default_value_t = Settings::default().accumulate)]
    accumulate: usize,
    /// Text is cut into examples of this many tokens. Conversations stay whole
    #[arg(long, value_name = "N", default_value_t = Settings::default().length)]
    length: usize,
    /// Decides the adapter's start, the held-out examples, and the order of the others
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
    /// The type of the frozen weights and the activations. A GGUF file takes f32 only
    #[arg(long, default_value = "f32", value_parser = dtypes())]
    dtype: DType,
    /// The ordinals of the GPUs to train on. They share each step's examples [default: the best GPU]
    #[arg(long, value_name = "ORDINALS", value_delimiter = ',')]
    gpus: Vec<usize>,
    /// Train on the CPU instead
    #[arg(long, conflicts_with = "gpus")]
    cpu: bool,
}

fn dtypes() -> impl TypedValueParser<Value = DType> {
    PossibleValuesParser::new(["f32", "bf16"]).try_map(|name| name.parse::<DType>())
}

pub fn run(options: Options) -> Result<()> {
    let job = Job {
        model: options.model,
        data: options
            .data
            .as_deref()
            .map_or_else(DataFile::built_in, DataFile::read)?,
        held_out: match options.eval_data {
            Some(path) => HeldOut::File(DataFile::read(&path)?),
            None => HeldOut::Split(options.hold_out),
        },
        output: options.output,
        settings: Settings {
            rank: options.rank,
            alpha: options.alpha,
            targets: options.targets,
            learning_rate: options.learning_rate,
            warmup: options.warmup,
            cosine: options.cosine,
            weight_decay: options.weight_decay,
            clip: options.clip,
            batch_size: options.batch_size,
            accumulate: options.accumulate,
            length: options.length,
            seed: options.seed,
            dtype: options.dtype,
        },
        extent: options
            .steps
            .map_or(Extent::Epochs(options.epochs), Extent::Steps),
        save_every: options.save_every,
        render: render::chats,
    };
    if gpu::is_launched() {
        ensure!(
            options.gpus.is_empty() && !options.cpu,
            "WORLD_SIZE is set, so LOCAL_RANK chooses the GPU, and --gpus and --cpu cannot"
        );
        return ranks::run(&job, || Ok(vec![Communicator::from_env()?]));
    }
    let device = match options.gpus[..] {
        [] => gpu::best_unless(options.cpu)?,
        [ordinal] => gpu::open(Some(ordinal))?,
        _ => return ranks::run(&job, || Ok(gpu::connect(&options.gpus)?)),
    };
    eprintln!("Reading the model and the data");
    let mut progress = Progress::new(&job, gpu::name(&device));
    job.run(&device, Arc::new(Alone), |event| progress.show(event))
}
