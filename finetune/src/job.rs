//! A whole run: it starts or resumes, steps, and saves.

use crate::adapter::Adapter;
use crate::checkpoint::{Checkpoint, Progress, Recipe};
use crate::data::{DataFile, Dataset, Example, Render, Tokenization};
use crate::fingerprint;
use crate::llama::{shape_of, Llama};
use crate::output::Output;
use crate::peers::Peers;
use crate::settings::Settings;
use crate::trainer::{Step, Trainer};
use anyhow::{ensure, Context, Result};
use candle_core::Device;
use model_files::chat::local_time;
use model_files::hub::Need;
use model_files::source::{locate, Source};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Job {
    /// OWNER/NAME on huggingface.co, a folder, or a GGUF file.
    pub model: PathBuf,
    pub data: DataFile,
    pub held_out: HeldOut,
    pub output: PathBuf,
    pub settings: Settings,
    pub extent: Extent,
    pub save_every: NonZeroUsize,
    pub render: Render,
}

pub enum HeldOut {
    /// So many of the data's examples, or else a tenth.
    Split(Option<usize>),
    File(DataFile),
}

pub enum Extent {
    Steps(NonZeroUsize),
    Epochs(NonZeroUsize),
}

pub enum Event<'a> {
    /// The model is about to load, unless all the steps are `done`.
    Prepared {
        data: &'a Dataset,
        adapter: &'a Adapter,
        done: usize,
        steps: usize,
    },
    /// The loss on the held-out examples after so many steps.
    Evaluated {
        done: usize,
        loss: f32,
    },
    Stepped {
        done: usize,
        step: Step,
        tokens: usize,
    },
    Saved {
        done: usize,
    },
}

impl Job {
    /// Rank 0 alone uses the output folder, so the ranks need no files in common.
    pub fn run(
        &self,
        device: &Device,
        peers: Arc<dyn Peers>,
        mut report: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let settings = &self.settings;
        settings.check()?;
        let opened = (peers.rank() == 0).then(|| Output::open(&self.output));
        let (output, saved) = opened.transpose()?.unzip();
        let (saved, time) = starting_point(saved.flatten(), &peers, device)?;
        let source = Source::open(&locate(&self.model, Need::Decoder)?)?;
        source.check_dtype(settings.dtype)?;
        let shape = shape_of(&source)?;
        let data = self.dataset(&source, time)?;
        let steps = self.steps(&data);
        let mut progress = Progress {
            recipe: self.recipe(&source, &data)?,
            steps: 0,
            time,
            exports: Vec::new(),
        };
        self.check_like_first(&progress.recipe, steps, &peers, device)?;
        let Settings {
            rank, alpha, seed, ..
        } = *settings;
        let mut adapter = Adapter::random(&shape, &settings.targets, rank, alpha, seed)?;
        let mut optimizer = None;
        if let Some(saved) = saved {
            self.check_same(&saved.progress.recipe, &progress.recipe)?;
            let targets = settings.targets.iter().copied().collect();
            adapter = adapter.with_tensors(saved.adapter, &shape, Some(&targets))?;
            (progress, optimizer) = (saved.progress, Some(saved.optimizer));
            // A kill may have come between the checkpoint and these files.
            if let Some(output) = &output {
                output.export(&self.config_file(&adapter), &adapter.weights_file()?)?;
            }
        }
        let done = progress.steps;
        report(Event::Prepared {
            data: &data,
            adapter: &adapter,
            done,
            steps,
        })?;
        if done >= steps {
            return Ok(());
        }

        let model = Llama::load(&source, settings.dtype, device)?;
        let mut trainer = Trainer::new(model, &adapter, settings)?;
        trainer.peers = peers;
        if let Some(state) = optimizer {
            trainer.optimizer.set_state(&state)?;
        }
        let trained = self.train(&mut trainer, &data, output.as_ref(), &mut progress, report);
        trained.with_context(|| match progress.steps {
            _ if output.is_none() => "training stopped".to_owned(),
            0 => "training stopped before its first save".to_owned(),
            saved => format!(
                "training stopped, and {} has step {saved}",
                self.output.display()
            ),
        })
    }

    fn train(
        &self,
        trainer: &mut Trainer,
        data: &Dataset,
        output: Option<&Output>,
        progress: &mut Progress,
        mut report: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (settings, steps, start) = (&self.settings, self.steps(data), progress.steps);
        let held_out = Vec::from_iter(&data.held_out);
        if !held_out.is_empty() {
            report(Event::Evaluated {
                done: start,
                loss: trainer.loss(&held_out)?,
            })?;
        }
        let batches = data.steps(settings.examples_in_step(), settings.seed, start);
        for (done, examples) in (start + 1..=steps).zip(batches) {
            let step = trainer.step(&examples, settings.learning_rate_at(done - 1, steps));
            let step = step.with_context(|| format!("in step {done}"))?;
            let tokens = examples.iter().map(|example| example.tokens.len()).sum();
            report(Event::Stepped { done, step, tokens })?;
            if done % self.save_every != 0 && done < steps {
                continue;
            }
            // An update that ruined the adapter shows only in the next loss, and must not be saved.
            let probe: &[&Example] = if held_out.is_empty() {
                &examples[..1]
            } else {
                &held_out
            };
            let loss = trainer
                .loss(probe)
                .with_context(|| format!("after step {done}"))?;
            if !held_out.is_empty() {
                report(Event::Evaluated { done, loss })?;
            }
            if let Some(output) = output {
                self.save(trainer, done, output, progress)?;
                report(Event::Saved { done })?;
            }
        }
        Ok(())
    }

    fn save(
        &self,
        trainer: &Trainer,
        steps: usize,
        output: &Output,
        progress: &mut Progress,
    ) -> Result<()> {
        let adapter = trainer
            .adapter()
            .map(|matrix| Ok(matrix.detach().to_device(&Device::Cpu)?))?;
        let weights = adapter.weights_file()?;
        let mut exports = Vec::from_iter(output.own_adapter(&progress.exports)?);
        exports.push(fingerprint::of_bytes(&weights));
        let checkpoint = Checkpoint {
            progress: Progress {
                steps,
                exports,
                ..progress.clone()
            },
            adapter: adapter.tensors(),
            optimizer: trainer.optimizer.state()?,
        };
        output.save(&checkpoint)?;
        *progress = checkpoint.progress;
        output.export(&self.config_file(&adapter), &weights)
    }

    fn dataset(&self, source: &Source, time: i64) -> Result<Dataset> {
        let tokenization = Tokenization::new(source, self.settings.length, self.render, time)?;
        let training = tokenization.examples(&self.data)?;
        match &self.held_out {
            HeldOut::Split(count) => Dataset::split(training, *count, self.settings.seed),
            HeldOut::File(file) => Ok(Dataset {
                training,
                held_out: tokenization.examples(file)?,
            }),
        }
    }

    fn steps(&self, data: &Dataset) -> usize {
        match self.extent {
            Extent::Steps(steps) => steps.get(),
            Extent::Epochs(epochs) => {
                (epochs.get()).saturating_mul(data.steps_in_epoch(self.settings.examples_in_step()))
            }
        }
    }

    fn recipe(&self, source: &Source, data: &Dataset) -> Result<Recipe> {
        let options = self.settings.as_options(self.steps(data)).into_iter();
        Ok(Recipe {
            model: fingerprint::of_model(source)?,
            data: fingerprint::of_data(data),
            options: options
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        })
    }

    fn check_same(&self, saved: &Recipe, now: &Recipe) -> Result<()> {
        let differences = saved.differences(now);
        ensure!(
            differences.is_empty(),
            "cannot resume the run in {}: {}. Repeat its command, or name another --output",
            self.output.display(),
            differences.join("; ")
        );
        Ok(())
    }

    /// Gradients of other examples or settings would add up just as well.
    fn check_like_first(
        &self,
        recipe: &Recipe,
        steps: usize,
        peers: &Arc<dyn Peers>,
        device: &Device,
    ) -> Result<()> {
        let mut own = recipe.clone();
        for (name, value) in [("steps", steps), ("save-every", self.save_every.get())] {
            own.options.insert(name.into(), value.to_string());
        }
        let Some(first) = peers.hear_first(device, || Ok(serde_json::to_vec(&own)?))? else {
            return Ok(());
        };
        let differences = serde_json::from_slice::<Recipe>(&first)?.differences(&own);
        ensure!(
            differences.is_empty(),
            "rank {}'s job is not rank 0's: {}",
            peers.rank(),
            differences.join("; ")
        );
        Ok(())
    }

    fn config_file(&self, adapter: &Adapter) -> String {
        adapter.config_file(&self.model.to_string_lossy())
    }
}

/// Rank 0's checkpoint if it has one, and when its run began.
fn starting_point(
    mut saved: Option<Checkpoint>,
    peers: &Arc<dyn Peers>,
    device: &Device,
) -> Result<(Option<Checkpoint>, i64)> {
    let file = || saved.as_ref().map_or(Ok(Vec::new()), Checkpoint::serialize);
    if let Some(file) = peers.hear_first(device, file)?.filter(|it| !it.is_empty()) {
        saved = Some(Checkpoint::parse(&file)?);
    }
    let mut time = (saved.as_ref()).map_or_else(local_time, |saved| saved.progress.time);
    if let Some(first) = peers.hear_first(device, || Ok(serde_json::to_vec(&time)?))? {
        time = serde_json::from_slice(&first)?;
    }
    Ok((saved, time))
}
