//! LoRA for Llama models, behind `candle-rocm finetune` and `run --adapter`. Nothing in it depends
//! on the kind of device. docs/training.md is the manual.

pub mod adapter;
mod backward;
mod batch;
mod checkpoint;
pub mod data;
mod fingerprint;
pub mod generate;
pub mod job;
pub mod llama;
mod output;
pub mod peers;
pub mod settings;
pub mod shape;
mod tensor_file;
pub mod trainer;
