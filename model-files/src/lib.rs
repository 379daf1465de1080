//! Models as people have them: on huggingface.co, in a folder, or in GGUF files.

pub mod chat;
pub mod convert;
pub mod folder;
pub mod gguf;
pub mod hub;
pub mod llama;
mod new_file;
pub mod source;
