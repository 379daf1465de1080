//! The thresholds of convolutions.

use super::tunable::tunables;

tunables! {
    pub struct ConvTuning as conv for _ => {}
}
