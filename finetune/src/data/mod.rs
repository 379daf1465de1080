//! From the user's file to the examples of each step.

mod chats;
mod dataset;
mod example;
mod records;
mod tokenize;

pub use dataset::Dataset;
pub use example::Example;
pub use records::DataFile;
pub use tokenize::{Render, Tokenization};
