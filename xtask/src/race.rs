//! `cargo xtask race`: the cost of a layer for us and for llama.cpp. See docs/cost.md.

mod llama_cpp;
mod log;
mod score;

use crate::{paths, process, rocm_root, sim};
use anyhow::{ensure, Context, Result};
use clap::ValueEnum;
use kernel_cost::Report;
use llama_cpp::LlamaCpp;
use score::Heat;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::Command;

const WEIGHTS: [&str; 3] = ["q4_0", "q4_k_m", "q8_0"];

#[derive(clap::Args)]
pub struct Args {
    /// The simulated GPU's target
    #[arg(long, default_value = "gfx1100", value_parser = sim::TARGETS)]
    arch: String,
    /// The types of weights. q4_k_m is Q4_K, with Q6_K for the value and down projections
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    #[arg(default_values = WEIGHTS, value_parser = WEIGHTS)]
    weights: Vec<String>,
    #[arg(long, value_delimiter = ',', default_values = ["generation", "prompt"])]
    phase: Vec<Phase>,
    /// The model's width, a multiple of 512 [default: 4096 for generation, 2048 for a prompt]
    #[arg(long)]
    width: Option<NonZeroU32>,
    /// The prompt's length
    #[arg(long, default_value = "512")]
    tokens: NonZeroU32,
    /// Tokens before the one that is generated
    #[arg(long, default_value_t = 2)]
    context: u32,
    /// Also list each side's kernels and worst instructions
    #[arg(long)]
    kernels: bool,
    /// A libggml-hip.so of your own in place of Debian's, built from the same release of ggml
    #[arg(long, value_name = "FILE")]
    backend: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Phase {
    Generation,
    Prompt,
}

struct Race<'a> {
    args: &'a Args,
    llama_cpp: LlamaCpp,
    simulator: PathBuf,
    folder: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let rocm = rocm_root::Release::default().ensure()?;
    let race = Race {
        args: &args,
        llama_cpp: LlamaCpp::ensure(&rocm, &args.arch, args.backend.as_deref())?,
        simulator: sim::build_simulator()?,
        folder: paths::checkout().join("target/race"),
    };
    fs::create_dir_all(&race.folder)?;
    process::execute(&mut race.our_example("build", &[])?)?;

    let mut losses = Vec::new();
    for &phase in &args.phase {
        let title = race.title(phase);
        let mut heats = Vec::new();
        for weights in &args.weights {
            eprintln!("{title}, {weights}");
            let heat = race.heat(phase, weights)?;
            if args.kernels {
                print!("\n== Ours: {title}, {weights}\n{}", heat.ours);
                print!("\n== llama.cpp: {title}, {weights}\n{}", heat.theirs);
            }
            losses.extend(
                heat.losses()
                    .map(|lost| format!("{title}, {weights}: {lost}")),
            );
            heats.push(heat);
        }
        print!("\n== {title}\n{}\n", score::table(&heats));
    }
    ensure!(
        losses.is_empty(),
        "llama.cpp needs less:\n{}",
        losses.join("\n")
    );
    println!("We need no more than llama.cpp of anything that is judged.");
    Ok(())
}

impl Race<'_> {
    fn width(&self, phase: Phase) -> u32 {
        match (self.args.width, phase) {
            (Some(width), _) => width.get(),
            (None, Phase::Generation) => 4096,
            (None, Phase::Prompt) => 2048,
        }
    }

    fn title(&self, phase: Phase) -> String {
        let work = match phase {
            Phase::Generation => format!("one token after {}", self.args.context),
            Phase::Prompt => format!("a prompt of {}", self.args.tokens),
        };
        format!(
            "{}, a layer {} wide, {work}",
            self.args.arch,
            self.width(phase)
        )
    }

    /// A layer is the difference between models of two and of one. That cancels what a pass does
    /// only once, and llama.cpp's shortcut of running its last layer on the last token alone.
    fn heat(&self, phase: Phase, weights: &str) -> Result<Heat> {
        let mut heat = Heat::new(weights);
        let model = tempfile::Builder::new()
            .suffix(".gguf")
            .tempfile_in(&self.folder)?;
        for (layers, times) in [("1", -1), ("2", 1)] {
            let mut write = self.our_example("run", &[])?;
            write.arg("write").arg(model.path()).args([weights, layers]);
            process::execute(write.arg(self.width(phase).to_string()))?;
            heat.weight_bytes += times * fs::metadata(&model)?.len() as i64;
            self.run_ours(phase, model.path(), &mut heat.ours, times)?;
            self.run_theirs(phase, model.path(), &mut heat.theirs, times)?;
        }
        heat.check()?;
        Ok(heat)
    }

    fn run_ours(&self, phase: Phase, model: &Path, report: &mut Report, times: i64) -> Result<()> {
        let (context, tokens) = match phase {
            Phase::Generation => (self.args.context, 1),
            Phase::Prompt => (0, self.args.tokens.get()),
        };
        let log = tempfile::NamedTempFile::new_in(&self.folder)?;
        let mut command = self.our_example("run", &["--cost-log", text(log.path())?])?;
        command.arg("run").arg(model).env("CANDLE_ROCM_JIT", "wait");
        command.args([context, tokens].map(|count| count.to_string()));
        log::add(
            &logged(command, log.path())?,
            "the pass starts",
            report,
            times,
        )
    }

    /// Its log is kept, since it changes far less often than our kernels do.
    fn run_theirs(
        &self,
        phase: Phase,
        model: &Path,
        report: &mut Report,
        times: i64,
    ) -> Result<()> {
        let (work, marker) = match phase {
            Phase::Generation => (
                format!("-p 0 -n 1 -d {}", self.args.context),
                "generation run 1/1",
            ),
            Phase::Prompt => (format!("-p {} -n 0", self.args.tokens), "prompt run 1/1"),
        };
        let mut key = DefaultHasher::new();
        (&self.args.arch, &work, fs::metadata(model)?.len()).hash(&mut key);
        for program in [
            &self.simulator,
            self.llama_cpp.backend(),
            &std::env::current_exe()?,
        ] {
            (program, fs::metadata(program)?.modified()?).hash(&mut key);
        }
        let kept = self
            .folder
            .join(format!("llama.cpp-{:016x}.log", key.finish()));
        if !kept.exists() {
            let log = tempfile::NamedTempFile::new_in(&self.folder)?;
            let mut command = self.simulated(&["--cost-log", text(log.path())?])?;
            self.llama_cpp.add_bench(&mut command, model)?;
            command.args(work.split(' '));
            logged(command, log.path())?;
            log.persist(&kept)?;
        }
        log::add(&read(&kept)?, marker, report, times)
    }

    fn simulated(&self, options: &[&str]) -> Result<Command> {
        let always = ["--arch", &self.args.arch, "--no-checks"];
        let mut command = process::simulated(&[&always, options].concat())?;
        // Debian builds llama.cpp for the default release.
        command.env_remove("CANDLE_SIM_ROCM");
        Ok(command)
    }

    /// `cargo build` or `cargo run` of our side. The caller adds the example's arguments.
    fn our_example(&self, action: &str, options: &[&str]) -> Result<Command> {
        let mut command = self.simulated(options)?;
        command.current_dir(paths::checkout());
        command.arg(process::cargo().get_program()).arg(action);
        command.args(["--package=candle-rocm", "--example=one_pass"]);
        if action == "run" {
            command.args(["--quiet", "--"]);
        }
        Ok(command)
    }
}

/// Runs a command whose messages go into its log of costs, in their order, and returns the log.
fn logged(mut command: Command, log: &Path) -> Result<String> {
    let file = File::options().append(true).open(log)?;
    let status = command.stdout(file.try_clone()?).stderr(file).status()?;
    let log = read(log)?;
    ensure!(
        status.success(),
        "{command:?} failed with {status}:\n{}",
        log::last_messages(&log)
    );
    Ok(log)
}

fn read(log: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(log)?).into())
}

fn text(path: &Path) -> Result<&str> {
    let text = path.to_str();
    text.with_context(|| format!("{} is not UTF-8", path.display()))
}
