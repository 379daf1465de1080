//! Hashes that tell whether a run resumes with the model and the data that it began with. They do
//! not depend on paths, so both may move.

use crate::data::Dataset;
use anyhow::{Context, Result};
use candle_core::quantized::gguf_file;
use model_files::source::Source;
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

pub fn of_bytes(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

pub fn of_model(source: &Source) -> Result<String> {
    let mut hash = Sha256::new();
    let mut add =
        |file: &mut dyn Read| io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hash);
    match source {
        Source::Folder(folder) => {
            for name in folder
                .weight_files()?
                .iter()
                .map(|name| &**name)
                .chain(["config.json"])
            {
                let path = folder.0.join(name);
                let added = File::open(&path).and_then(|mut file| add(&mut file));
                added.with_context(|| format!("cannot read {}", path.display()))?;
            }
        }
        Source::Gguf(file) => {
            let (_, mut parts) = gguf_file::open(file.path())?;
            parts.rewind()?;
            add(&mut parts)?;
        }
    }
    Ok(format!("{:x}", hash.finalize()))
}

/// Of the tokens, so that it sees another tokenizer, and not another kind of line ending.
pub fn of_data(data: &Dataset) -> String {
    let mut hash = Sha256::new();
    hash.update((data.training.len() as u64).to_le_bytes());
    for example in data.training.iter().chain(&data.held_out) {
        hash.update((example.tokens.len() as u64).to_le_bytes());
        for (token, &counts) in example.tokens.iter().zip(&example.counted) {
            hash.update(token.to_le_bytes());
            hash.update([u8::from(counts)]);
        }
    }
    format!("{:x}", hash.finalize())
}
