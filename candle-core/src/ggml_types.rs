//! The names of GGML's types that Candle lacks.

use crate::Error;

/// The error for a type's number that `GgmlDType` has no variant for.
pub(crate) fn unsupported(number: u32) -> Error {
    let name = match number {
        16 => "IQ2_XXS",
        17 => "IQ2_XS",
        18 => "IQ3_XXS",
        19 => "IQ1_S",
        20 => "IQ4_NL",
        21 => "IQ3_S",
        22 => "IQ2_S",
        23 => "IQ4_XS",
        24 => "I8",
        25 => "I16",
        26 => "I32",
        27 => "I64",
        28 => "F64",
        29 => "IQ1_M",
        31..=33 => "a repacked Q4_0",
        34 => "TQ1_0",
        35 => "TQ2_0",
        39 => "MXFP4",
        40 => "NVFP4",
        41 => "Q1_0",
        _ => "an unknown one",
    };
    let why = match number {
        20 | 23 | 39 => "needs candle's feature `rocm`",
        _ => "is not supported",
    };
    Error::msg(format!("GGML's type {number}, {name}, {why}"))
}
