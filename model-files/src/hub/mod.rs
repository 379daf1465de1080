//! Downloads from huggingface.co, into the cache that Hugging Face's own tools share.
//!
//! The hf-hub crate neither checks what it gets, nor resumes, nor gives up on a silent server.

mod cache;
mod server;

use crate::folder::{ModelFolder, INDEX, OPTIONAL_FILES, WEIGHTS};
use anyhow::{bail, ensure, Context, Result};
use cache::Cache;
use server::Server;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// How long the server may be silent.
    pub patience: Duration,
}

/// The folder of `OWNER/NAME`, with the settings that the environment gives.
pub fn download(model: &str) -> Result<PathBuf> {
    Hub::from_env()?.download(model)
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let cache = path("HF_HUB_CACHE").or_else(|| Some(home.as_ref()?.join("hub")));
        let token_file = path("HF_TOKEN_PATH").or_else(|| Some(home?.join("token")));
        let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(token_file?).ok());
        let seconds =
            variable("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(30), |text| text.parse::<u32>());
        let seconds =
            seconds.context("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds")?;
        let offline = variable("HF_HUB_OFFLINE")
            .unwrap_or_default()
            .to_lowercase();
        Ok(Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            cache: cache.context("there is no home folder for downloads: set HF_HOME")?,
            token: token.map(|token| token.trim().to_owned()),
            offline: ["1", "on", "true", "yes"].contains(&&*offline),
            patience: Duration::from_secs(seconds.into()),
        })
    }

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

/// Hashes and commits become the names of files, so nothing else may pass for one.
fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
