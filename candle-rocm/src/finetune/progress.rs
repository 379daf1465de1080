//! What `finetune` prints: a line for each step, which suits a terminal and a log alike.

use anyhow::Result;
use finetune::adapter::Adapter;
use finetune::data::Dataset;
use finetune::job::{Event, Job};
use indicatif::HumanDuration;
use std::io::{self, Write};
use std::time::{Duration, Instant};

pub struct Progress<'a> {
    job: &'a Job,
    device: String,
    steps: usize,
    last_event: Instant,
    /// The steps that have ended since the first one did, and when that was. The first waits for
    /// kernels to load, so it says little of the rest.
    timed: Option<(u32, Instant)>,
}

impl<'a> Progress<'a> {
    pub fn new(job: &'a Job, device: String) -> Self {
        Self {
            job,
            device,
            steps: 0,
            last_event: Instant::now(),
            timed: None,
        }
    }

    pub fn show(&mut self, event: Event) -> Result<()> {
        let (steps, folder) = (self.steps, self.job.output.display());
        let line = match event {
            Event::Prepared {
                data,
                adapter,
                done,
                steps,
            } => {
                self.steps = steps;
                self.introduction(data, adapter, done)
            }
            Event::Evaluated { done, loss } => {
                format!("step {done}/{steps}  held-out loss {loss:.4}")
            }
            Event::Stepped { done, step, tokens } => format!(
                "step {done}/{steps}  loss {:.4}  gradient norm {:.3}{}",
                step.loss,
                step.gradient_norm,
                self.pace(tokens, steps - done)
            ),
            Event::Saved { done } => format!("step {done}/{steps}  saved in {folder}"),
        };
        self.last_event = Instant::now();
        Ok(writeln!(io::stdout(), "{line}")?)
    }

    fn introduction(&self, data: &Dataset, adapter: &Adapter, done: usize) -> String {
        let (job, folder) = (self.job, self.job.output.display());
        if done >= self.steps {
            return format!("{folder} has {done} steps already. More --steps or --epochs would train it further");
        }
        let lengths = data.training.iter().map(|example| example.tokens.len());
        let parameters: usize = adapter.matrices().map(|matrix| matrix.elem_count()).sum();
        let mut text = format!(
            "Read {} as {}: {} examples to train on, and {} held out\n\
             They have {} tokens, and the longest has {}\n\
             Training {parameters} parameters, to compute in {} on {}",
            job.data.name,
            if job.data.is_jsonl {
                "JSONL"
            } else {
                "plain text"
            },
            data.training.len(),
            data.held_out.len(),
            lengths.clone().sum::<usize>(),
            lengths.max().unwrap_or(0),
            job.settings.dtype.as_str(),
            self.device,
        );
        if done > 0 {
            text += &format!("\nResuming {folder} after step {done}");
        }
        text
    }

    fn pace(&mut self, tokens: usize, steps_left: usize) -> String {
        let Some((count, start)) = &mut self.timed else {
            self.timed = Some((0, Instant::now()));
            return String::new();
        };
        *count = count.saturating_add(1);
        let seconds = (start.elapsed() / *count).as_secs_f64() * steps_left as f64;
        let left = Duration::from_secs(seconds.min(u32::MAX.into()) as u64);
        let rate = tokens as f64 / self.last_event.elapsed().as_secs_f64();
        format!("  {rate:.1} tokens/s  {:#} left", HumanDuration(left))
    }
}
