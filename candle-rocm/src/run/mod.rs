//! `candle-rocm run` streams text from a language model on `Device::Rocm`.

mod answer;
mod chat;
mod sampling;

use crate::{gpu, render};
use answer::Answerer;
use anyhow::{ensure, Context, Result};
use candle_core::{DType, Device};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use model_files::chat::{prompt_tokens, Conversation};
use model_files::generate::Prompt;
use model_files::hub::Need;
use model_files::source::{locate, Source};
use std::io::{self, IsTerminal, Read};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

const PROMPT: &str = "Explain what a GPU is.";
const TOKENS: usize = 256;
const MAX_PIPED_MIB: u64 = 4;

#[derive(clap::Args)]
pub struct Options {
    /// OWNER/NAME or OWNER/NAME:Q4_K_M on huggingface.co, a folder, or a GGUF file
    #[arg(required_unless_present = "probe")]
    model: Option<PathBuf>,
    /// The folder of a LoRA adapter, from `finetune` or PEFT
    #[arg(long, value_name = "FOLDER")]
    adapter: Option<PathBuf>,
    /// One turn to answer, or for a model with no chat template, the text to continue [default: what is piped in]
    #[arg(long, short, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Take a turn from each line of the input, as is the default on a terminal with no --prompt
    #[arg(long)]
    chat: bool,
    /// The system prompt
    #[arg(long, alias = "system-prompt", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens of an answer [default: 256, or no limit in a chat]
    #[arg(long, short = 'n')]
    tokens: Option<NonZeroUsize>,
    #[command(flatten)]
    sampling: sampling::Options,
    /// The type to compute in. A GGUF file takes f32 only
    #[arg(long, default_value = "f32", value_parser = float_dtypes())]
    dtype: DType,
    /// Generate on the CPU as well, and fail if a token differs
    #[arg(long, conflicts_with_all = ["chat", "temperature", "top_p", "top_k"])]
    compare: bool,
    /// Generate on the CPU instead
    #[arg(long, conflicts_with = "compare")]
    cpu: bool,
    /// Only open the device
    #[arg(long, hide = true)]
    probe: bool,
}

fn float_dtypes() -> impl TypedValueParser<Value = DType> {
    PossibleValuesParser::new(["f32", "f16", "bf16"]).try_map(|name| name.parse::<DType>())
}

pub fn run(options: Options) -> Result<()> {
    let device = gpu::best_unless(options.cpu)?;
    let Some(path) = options.model.as_ref().filter(|_| !options.probe) else {
        return Ok(());
    };
    let source = Source::open(&locate(path, Need::Decoder)?)?;
    let tokenizer = source.tokenizer()?;
    let template = source.template(&tokenizer)?;
    let conversation = || -> Result<_> {
        let template = (template.as_ref())
            .context("the model has no chat template, which --chat and --system need")?;
        let system = options.system.as_deref();
        Ok(Conversation::new(
            &tokenizer,
            template,
            system,
            render::chats,
        ))
    };
    let load = |device| {
        eprintln!(
            "Loading, to compute in {} on {}",
            options.dtype.as_str(),
            gpu::name(device)
        );
        let _loading = answer::spinner();
        let mut generator = match &options.adapter {
            Some(adapter) => finetune::generate::load(&source, adapter, options.dtype, device)?,
            None => source.load(options.dtype, device)?,
        };
        // A fine-tuned model's configuration often has only its base model's end token.
        let end = template
            .as_ref()
            .and_then(|template| template.tokens.get("eos_token"));
        generator.also_end_at(end.and_then(|end| tokenizer.token_to_id(end)));
        anyhow::Ok(generator)
    };
    let answerer = |usual_limit| -> Result<_> {
        let mut generator = load(&device)?;
        options.sampling.apply(&mut generator);
        let limit = options.tokens.map_or(usual_limit, NonZeroUsize::get);
        Ok(Answerer {
            generator,
            tokenizer: &tokenizer,
            limit,
        })
    };

    let is_unprompted = options.prompt.is_none() && !options.compare && template.is_some();
    if options.chat || (is_unprompted && io::stdin().is_terminal()) {
        return chat::run(
            conversation()?,
            answerer(usize::MAX)?,
            options.prompt.as_deref(),
        );
    }
    let question = &match options.prompt.clone() {
        Some(prompt) => prompt,
        None => piped()
            .context("cannot read the input")?
            .unwrap_or(PROMPT.into()),
    };
    let prompt = Prompt::from(match options.system {
        Some(_) => conversation()?.prompt(question)?.tokens,
        None => prompt_tokens(&tokenizer, template.as_ref(), question, render::chats)?,
    });
    let mut answerer = answerer(TOKENS)?;
    eprintln!("\n> {question}\n");
    let found = answerer.answer(&prompt, || false)?.1;

    if options.compare {
        let quietly = |_| Ok(ControlFlow::Continue(()));
        let expected = (load(&Device::Cpu)?.generate(&prompt, answerer.limit, quietly)?).tokens;
        ensure!(
            found == expected,
            "the tokens differ from the CPU's\n  ROCm: {found:?}\n  CPU:  {expected:?}"
        );
        eprintln!("All {} tokens equal the CPU's.", found.len());
    }
    Ok(())
}

/// The text of standard input, unless that is a terminal or blank.
fn piped() -> Result<Option<String>> {
    if io::stdin().is_terminal() {
        return Ok(None);
    }
    let mut input = io::stdin().take(MAX_PIPED_MIB << 20);
    let text = io::read_to_string(&mut input);
    ensure!(
        input.limit() > 0,
        "a prompt must be under {MAX_PIPED_MIB} MiB"
    );
    let text = text?
        .trim_start_matches('\u{feff}')
        .trim_end()
        .replace("\r\n", "\n");
    Ok(Some(text).filter(|text| !text.is_empty()))
}
