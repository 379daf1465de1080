//! Greedy text generation with candle-transformers' Llama, from a folder or a GGUF file.

pub mod chat;
pub mod convert;
pub mod folder;
pub mod gguf;
pub mod llama;
mod new_file;
pub mod source;
