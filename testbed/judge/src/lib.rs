//! Holds Candle's models and ops to answers that share no code with it. The Python in `reference`
//! wrote those answers, and docs/models.md describes the method.

pub mod adapters;
mod any_weights;
mod case;
pub mod cost;
#[cfg(feature = "rocm")]
mod counting;
mod deeper;
mod gguf;
mod models;
pub mod ops;
pub mod page;
pub mod published;
mod seeded;
pub mod stored;
mod trial;
mod verdict;

pub use case::Case;
pub use trial::Trial;
pub use verdict::Verdict;

use candle_core::DType;

pub const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
