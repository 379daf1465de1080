//! Evaluates ONNX models, on the device of their inputs.

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));

mod axes;
mod layer_norm;
mod malformed;
mod placement;
mod pools;
mod recent;
mod run;
mod session;
mod softmax;

pub use recent::release_weights;
pub use session::Session;
