//! `tokenize FILE TEXT...` prints each text's tokens by a GGUF file's vocabulary, and their text.

use anyhow::Error;
use candle_core::quantized::{gguf_file, tokenizer::TokenizerFromGguf};
use serde_json::json;
use tokenizers::Tokenizer;

fn main() -> anyhow::Result<()> {
    let arguments = clients::arguments();
    let tokenizer = Tokenizer::from_gguf(&gguf_file::open(&arguments[0])?.0)?;
    let mut results = Vec::new();
    for text in &arguments[1..] {
        let tokens = tokenizer.encode(&**text, true).map_err(Error::from_boxed)?;
        let text = tokenizer
            .decode(tokens.get_ids(), true)
            .map_err(Error::from_boxed)?;
        results.push(json!({ "tokens": tokens.get_ids(), "text": text }));
    }
    clients::report(&candle_core::Device::Cpu, results)
}
