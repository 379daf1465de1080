//! A Llama whose projections take an adapter. Candle's own keep their layers private, and give
//! logits for the last token only.

mod forward;
mod weights;

pub use forward::{Deltas, KeysAndValues, Places};
pub use weights::{shape_of, Llama};
