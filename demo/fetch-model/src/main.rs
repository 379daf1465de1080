//! `fetch-model MODEL` prints the folder that holds a model's configuration, tokenizer and
//! weights. `MODEL` is such a folder, or an `OWNER/NAME` on huggingface.co to download.

use anyhow::{bail, ensure, Context, Result};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const OPTIONAL: [&str; 4] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "generation_config.json",
];

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [model] = arguments.as_slice() else {
        bail!("usage: fetch-model FOLDER | OWNER/NAME");
    };
    let folder = if Path::new(model).is_dir() {
        fs::canonicalize(model)?
    } else {
        download(model).with_context(|| {
            format!("`{model}` is not a folder, and cannot be downloaded from huggingface.co")
        })?
    };
    println!("{}", folder.display());
    Ok(())
}

fn download(model: &str) -> Result<PathBuf> {
    let parts: Vec<&str> = model.split('/').collect();
    ensure!(
        parts.len() == 2 && parts.iter().all(|p| !p.is_empty() && !p.starts_with('.')),
        "a model's name has the form OWNER/NAME"
    );
    let mut source = Source {
        repository: HFClientSync::new()?.model(parts[0], parts[1]),
        revision: "main".to_owned(),
    };
    let config = source.require("config.json")?;
    let folder = config.parent().context("config.json has no folder")?;
    // The cache names a folder after its commit. Stay on that commit, so that the files match.
    let commit = folder.file_name().context("the folder has no name")?;
    source.revision = commit.to_string_lossy().into_owned();

    let is_cached = |file| folder.join(file).exists();
    for file in OPTIONAL {
        match source.get(file) {
            // The cache does not remember which files a model lacks, and must serve offline too.
            Err(error) if is_cached(WEIGHTS) || is_cached(INDEX) => {
                eprintln!("warning: {error:#}; going on with the cached files");
                break;
            }
            outcome => outcome?,
        };
    }
    if is_cached(INDEX) || source.get(WEIGHTS)?.is_none() {
        let index = source.get(INDEX)?;
        let index = index.context("the model has no weights in the safetensors format")?;
        for shard in shards(&index)? {
            source.require(&shard)?;
        }
    }
    Ok(folder.to_owned())
}

fn shards(index: &Path) -> Result<BTreeSet<String>> {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(index)?)?;
    let map = json["weight_map"].as_object();
    let map = map.with_context(|| format!("{} has no weight_map", index.display()))?;
    let files = map.values().filter_map(|file| file.as_str());
    Ok(files.map(str::to_owned).collect())
}

struct Source {
    repository: HFRepositorySync<RepoTypeModel>,
    revision: String,
}

impl Source {
    fn require(&self, file: &str) -> Result<PathBuf> {
        let path = self.get(file)?;
        path.with_context(|| format!("the model does not exist, or has no {file}"))
    }

    /// `None` if the model has no such file. Asks the network only what the cache cannot answer.
    fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let request = self.repository.download_file();
        let request = request.filename(file).revision(&self.revision);
        let outcome = match request.clone().local_files_only(true).send() {
            Err(HFError::LocalEntryNotFound { .. }) => request.progress(Bar::new(file)?).send(),
            known => known,
        };
        match outcome {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot get {file}")),
        }
    }
}

struct Bar(ProgressBar);

impl Bar {
    fn new(file: &str) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(0).with_style(style);
        let bar = bar.with_finish(ProgressFinish::AndClear);
        Ok(Self(bar.with_message(file.to_owned())))
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                // A plain line, because the bar is drawn on a terminal only.
                eprintln!("Downloading {}", self.0.message());
                self.0.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                let bytes = files.iter().map(|file| file.bytes_completed);
                self.0.set_position(bytes.sum());
            }
            DownloadEvent::AggregateProgress {
                bytes_completed, ..
            } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
