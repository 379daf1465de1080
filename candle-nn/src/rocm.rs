//! What the fused ops' `rocm_fwd` call.

pub(crate) use candle::rocm_backend::fused::*;
