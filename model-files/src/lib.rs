//! Models as people have them: on huggingface.co, in a folder, or in GGUF files.

pub mod architecture;
pub mod chat;
pub mod convert;
pub mod decoder;
pub mod folder;
pub mod generate;
pub mod gguf;
pub mod hub;
mod load;
mod new_file;
pub mod settings;
pub mod source;
