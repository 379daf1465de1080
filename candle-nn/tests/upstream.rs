//! Upstream's integration tests, from the published crate.

include!(concat!(env!("OUT_DIR"), "/upstream/tests.rs"));
