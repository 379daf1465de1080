//! How a model's weights share segments, so that rounding those up wastes little.

use std::collections::BTreeMap;

pub const ALIGNMENT: usize = 256;
pub const LARGEST_SHARED_SEGMENT: usize = 256 << 20;
/// Below this, rounding wastes too little for a size to be worth segments of its own.
const LEAST_ALIKE: usize = 64 << 10;
/// From this on, the driver's rounding wastes little, and a dropped weight is not worth caching.
const LEAST_ALONE: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// With the tensors that come and go.
    Loose,
    /// With the others of its size, which are this many in all.
    Alike(usize),
    /// With all the weights of a small model, which take this many bytes.
    Together(usize),
    /// In a segment of its own, which goes back to the driver with it.
    Alone,
}

impl Packing {
    /// For a block of `bytes`, when `sizes` are those of all the weights. A size that occurs once
    /// or twice is often an embedding table's, which models load again, or drop.
    pub fn among(bytes: usize, sizes: impl IntoIterator<Item = usize>) -> Self {
        let mut counts = BTreeMap::<usize, usize>::new();
        for size in sizes {
            *counts.entry(size).or_default() += 1;
        }
        counts.retain(|_, count| *count > 1);
        let total = counts.iter().try_fold(0usize, |total, (size, &count)| {
            let aligned = size.checked_next_multiple_of(ALIGNMENT)?;
            total.checked_add(aligned.checked_mul(count)?)
        });
        match (counts.get(&bytes), total) {
            (Some(_), Some(total @ ..=LARGEST_SHARED_SEGMENT)) => Self::Together(total),
            (None | Some(2), _) if bytes >= LEAST_ALONE => Self::Alone,
            (Some(&count), _) if bytes >= LEAST_ALIKE => Self::Alike(count),

            _ => Self::Loose,
        }
    }
}
