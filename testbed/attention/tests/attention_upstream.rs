//! Upstream's tests of flash attention and of `sdpa`, on `Device::Rocm`.

#![allow(clippy::all, reason = "upstream's code")]

mod flash_attn {
    include!(concat!(env!("OUT_DIR"), "/flash_attn_tests.rs"));
}

include!(concat!(env!("OUT_DIR"), "/sdpa.rs"));
