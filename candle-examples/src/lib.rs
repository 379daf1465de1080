//! What Candle's examples share. With the `rocm` feature, [`device`] opens an AMD GPU.

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));
