//! Candle's Python bindings. With the `rocm` feature, the device "rocm" is the best AMD GPU.

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));
