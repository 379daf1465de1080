//! Downloads from huggingface.co, into the cache that Hugging Face's own tools share.
//!
//! The hf-hub crate neither checks what it gets, nor resumes, nor gives up on a silent server.

mod cache;
mod server;
mod settings;

pub use settings::Hub;

use crate::folder::{ModelFolder, INDEX, OPTIONAL_FILES, WEIGHTS};
use anyhow::{bail, ensure, Context, Result};
use cache::Cache;
use server::Server;
use std::path::PathBuf;

/// The folder of `OWNER/NAME`, with the settings that the environment gives.
pub fn download(model: &str) -> Result<PathBuf> {
    Hub::from_env()?.download(model)
}

impl Hub {
    /// The folder that holds a model's configuration, tokenizer and weights.
    pub fn download(&self, model: &str) -> Result<PathBuf> {
        let is_word = |part: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            !part.is_empty() && !part.starts_with('.') && part.chars().all(is_plain)
        };
        ensure!(
            model.split('/').count() == 2 && model.split('/').all(is_word),
            "a model's name has the form OWNER/NAME"
        );
        let (cache, server) = (Cache::new(&self.cache, model), Server::new(self, model));
        // All the files are of one commit, so that they match.
        let commit = match cache.commit() {
            Some(commit) => commit,
            None => {
                let config = server.describe("main", "config.json")?;
                let commit = config
                    .context("the model does not exist, or has no config.json")?
                    .commit;
                cache.set_commit(&commit)?;
                commit
            }
        };
        let snapshot = Snapshot {
            cache,
            server,
            commit,
        };
        snapshot.require("config.json")?;
        let folder = ModelFolder(snapshot.cache.snapshot(&snapshot.commit));
        let is_sharded = folder.0.join(INDEX).exists();
        let had_weights = is_sharded || folder.0.join(WEIGHTS).exists();
        for file in OPTIONAL_FILES {
            match snapshot.get(file) {
                // Other tools fill the cache too, and do not always note what a model lacks.
                Err(error)
                    if had_weights
                        && error.is::<server::Unreachable>()
                        && !folder.0.join(file).exists() =>
                {
                    eprintln!("warning: {error:#}; going on with the cached files");
                    break;
                }
                outcome => outcome?,
            };
        }
        if is_sharded || !snapshot.get(WEIGHTS)? {
            ensure!(
                snapshot.get(INDEX)?,
                "the model has no weights in the safetensors format"
            );
            for shard in folder.weight_files()? {
                snapshot.require(&shard)?;
            }
        }
        Ok(folder.0)
    }
}

struct Snapshot {
    cache: Cache,
    server: Server,
    commit: String,
}

impl Snapshot {
    fn require(&self, file: &str) -> Result<()> {
        ensure!(self.get(file)?, "the model has no {file}");
        Ok(())
    }

    /// Whether the model has the file. It asks the server only what the cache cannot answer.
    fn get(&self, file: &str) -> Result<bool> {
        self.fetch(file)
            .with_context(|| format!("cannot get {file}"))
    }

    fn fetch(&self, file: &str) -> Result<bool> {
        let Self {
            cache,
            server,
            commit,
        } = self;
        if let Some(is_there) = cache.knows(commit, file)? {
            return Ok(is_there);
        }
        let Some(remote) = server.describe(commit, file)? else {
            cache.note_absence(commit, file);
            return Ok(false);
        };
        let _lock = cache.lock(&remote.hash)?;
        // A second try is for damage in what an earlier download left.
        for _ in 0..2 {
            if !cache.has_blob(&remote.hash)? {
                server.complete(&remote, &mut cache.partial(&remote.hash)?)?;
            }
            if cache.adopt(commit, file, &remote.hash)? {
                return Ok(true);
            }
        }
        bail!(
            "its bytes do not have the hash that the hub gives for it, {}",
            remote.hash
        )
    }
}
