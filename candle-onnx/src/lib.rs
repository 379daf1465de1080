//! Evaluates ONNX models, on the device of their inputs.

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));

mod axes;
mod malformed;
mod norms;
mod placement;
mod pools;
mod recent;
mod run;
mod session;

pub use recent::release_weights;
pub use session::Session;
