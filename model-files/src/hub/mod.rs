//! Downloads from huggingface.co, into the cache that Hugging Face's own tools share.
//!
//! The hf-hub crate neither checks what it gets, nor resumes, nor gives up on a silent server.

mod cache;
mod quantization;
mod server;
mod settings;

pub use settings::Hub;

use crate::folder::{is_inside, ModelFolder, INDEX, OPTIONAL_FILES, WEIGHTS};
use anyhow::{bail, ensure, Context, Result};
use cache::Cache;
use server::{Listing, Server};
use std::path::PathBuf;

/// What llama.cpp and ollama take, of a model that has only GGUF files.
const USUAL_TAG: &str = "Q4_K_M";

/// What a download is for. A model that cannot serve is refused before its weights are fetched.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A folder or a GGUF file of any architecture.
    Any,
    /// The same, but a folder must be of an architecture that can be run.
    Decoder,
    /// Such a folder, and no GGUF file.
    DecoderFolder,
}

/// [`Hub::download`] of any model, with the settings that the environment gives.
pub fn download(model: &str) -> Result<PathBuf> {
    Hub::from_env()?.download(model, Need::Any)
}

impl Hub {
    /// For `OWNER/NAME`, the folder that holds its configuration, tokenizer and weights. For
    /// `OWNER/NAME:TAG`, the GGUF file that has that tag in its name.
    pub fn download(&self, name: &str, need: Need) -> Result<PathBuf> {
        let mut hosts = ["hf.co/", "huggingface.co/"].into_iter();
        let name = hosts
            .find_map(|host| name.strip_prefix(host))
            .unwrap_or(name);
        let (model, tag) = name
            .split_once(':')
            .map_or((name, None), |(model, tag)| (model, Some(tag)));
        let is_word = |part: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            !part.is_empty() && !part.starts_with('.') && part.chars().all(is_plain)
        };
        ensure!(
            model.split('/').count() == 2 && model.split('/').all(is_word) && tag != Some(""),
            "a model's name has the form OWNER/NAME or OWNER/NAME:TAG"
        );
        let (cache, server) = (Cache::new(&self.cache, model), Server::new(self, model));
        // All the files are of one commit, so that they match.
        let commit = match cache.commit() {
            Some(commit) => commit,
            None => {
                let commit = match server.describe("main", "config.json")? {
                    Some(config) => config.commit,
                    None => server.list("main")?.commit,
                };
                cache.set_commit(&commit)?;
                commit
            }
        };
        let snapshot = Snapshot {
            cache,
            server,
            commit,
        };
        let instead = match tag {
            Some(_) => "a tag names a GGUF file",
            None if !snapshot.get("config.json")? => "the model has no config.json",
            None => match snapshot.folder(need)? {
                Some(folder) => return Ok(folder),
                None => "the model has no weights in the safetensors format",
            },
        };
        ensure!(
            need != Need::DecoderFolder,
            "safetensors weights are needed, and {instead}"
        );
        match tag {
            Some(tag) => snapshot.gguf(tag),
            None => snapshot.gguf(USUAL_TAG).context(instead),
        }
    }
}

struct Snapshot {
    cache: Cache,
    server: Server,
    commit: String,
}

impl Snapshot {
    /// `None` if the model has no weights in safetensors.
    fn folder(&self, need: Need) -> Result<Option<PathBuf>> {
        let folder = ModelFolder(self.cache.snapshot(&self.commit));
        if need != Need::Any {
            folder.settings()?;
        }
        let is_sharded = folder.0.join(INDEX).exists();
        let had_weights = is_sharded || folder.0.join(WEIGHTS).exists();
        for file in OPTIONAL_FILES {
            match self.get(file) {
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
        if is_sharded || !self.get(WEIGHTS)? {
            if !self.get(INDEX)? {
                return Ok(None);
            }
            for shard in folder.weight_files()? {
                self.require(&shard)?;
            }
        }
        Ok(Some(folder.0))
    }

    fn gguf(mut self, tag: &str) -> Result<PathBuf> {
        // Only the whole list shows whether a tag fits one file, but other tools leave none.
        let known = self
            .cache
            .listing(&self.commit)
            .or_else(|| self.list(&self.commit).ok().map(|listing| listing.files));
        let known = known.unwrap_or_else(|| self.cache.files(&self.commit));
        let files = match quantization::files_of(tag, &known)? {
            Some(files) => files,
            None => {
                // The file may have been uploaded since.
                let latest = self.list("main")?;
                let files = quantization::files_of(tag, &latest.files)?.with_context(|| {
                    let others = Vec::from_iter(quantization::models_among(&latest.files));
                    format!("no GGUF file has the tag {tag}; the model's GGUF files are {others:?}")
                })?;
                self.cache.set_commit(&latest.commit)?;
                self.commit = latest.commit;
                files
            }
        };
        files.iter().try_for_each(|file| self.require(file))?;
        Ok(self.cache.snapshot(&self.commit).join(&files[0]))
    }

    fn list(&self, revision: &str) -> Result<Listing> {
        let mut listing = self.server.list(revision)?;
        listing.files.retain(|file| is_inside(file));
        self.cache.note_listing(&listing.commit, &listing.files);
        Ok(listing)
    }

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
