//! What a model costs on a GPU: the launches of a layer, and whether its attention is fused.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The batches for which launches are counted.
pub const BATCHES: [usize; 3] = [1, 2, 8];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Attention {
    Absent,
    Fused,
    PartlyFused,
    Unfused,
}

#[derive(Serialize, Deserialize)]
pub struct Cost {
    pub case: String,
    pub module: String,
    /// For a decoder: what one more layer adds to a token, in each of [`BATCHES`].
    pub launches: [Option<f64>; BATCHES.len()],
    pub attention: Attention,
}

/// For each of [`BATCHES`], over the decoders, with their number. A module counts by its worst case.
pub fn median_launches(costs: &[Cost]) -> ([f64; BATCHES.len()], usize) {
    let mut decoders = 0;
    let medians = std::array::from_fn(|batch| {
        let mut by_module = BTreeMap::new();
        for cost in costs {
            if let Some(launches) = cost.launches[batch] {
                let worst = by_module.entry(&cost.module).or_insert(launches);
                *worst = launches.max(*worst);
            }
        }
        let mut all = Vec::from_iter(by_module.into_values());
        all.sort_by(f64::total_cmp);
        decoders = all.len();
        all.get(decoders / 2).copied().unwrap_or(f64::NAN)
    });
    (medians, decoders)
}
