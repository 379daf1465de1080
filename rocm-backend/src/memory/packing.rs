//! How a model's weights share segments, so that rounding those up wastes little.

use std::collections::BTreeMap;

pub const ALIGNMENT: usize = 256;
pub const MAX_SHARED_SEGMENT: usize = 256 << 20;
/// Below this, rounding wastes too little for a size to be worth segments of its own.
const MIN_ALIKE: usize = 64 << 10;
/// From this on, the driver's rounding wastes little, and a dropped weight is not worth caching.
const MIN_ALONE: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// With the tensors that come and go.
    Loose,
    /// The same for one that already has room to grow, and that a larger one will replace.
    Growing,
    /// With the others of its size, which are this many in all.
    Alike(usize),
    /// With all the weights of a small model, which take this many bytes.
    Together(usize),
    /// In a segment of its own, which goes back to the driver with it.
    Alone,
}

/// How many of a model's weights have each size.
#[derive(Debug, Default)]
pub struct WeightSizes {
    /// Only sizes that occur more than once.
    counts: BTreeMap<usize, usize>,
    /// Of those, if it can be counted.
    total: Option<usize>,
    file_bytes: usize,
}

impl WeightSizes {
    /// A header may list more than its file holds, so no segment is larger than `file_bytes`.
    pub fn new(sizes: impl IntoIterator<Item = usize>, file_bytes: usize) -> Self {
        let mut counts = BTreeMap::<usize, usize>::new();
        for size in sizes {
            *counts.entry(size).or_default() += 1;
        }
        counts.retain(|&size, count| size > 0 && *count > 1);
        let total = counts.iter().try_fold(0usize, |total, (size, &count)| {
            let aligned = size.checked_next_multiple_of(ALIGNMENT)?;
            total.checked_add(aligned.checked_mul(count)?)
        });
        Self {
            counts,
            total,
            file_bytes,
        }
    }

    /// A size that occurs once or twice is often an embedding table's, which models load again,
    /// or drop.
    pub(crate) fn packing(&self, bytes: usize) -> Packing {
        // Alignment makes the total a little more than the weights take in the file.
        let max_total = MAX_SHARED_SEGMENT.min(self.file_bytes.saturating_mul(2));
        match (self.counts.get(&bytes), self.total) {
            (Some(_), Some(total)) if total <= max_total => Packing::Together(total),
            (None | Some(2), _) if bytes >= MIN_ALONE => Packing::Alone,
            (Some(&count), _) if bytes >= MIN_ALIKE => {
                Packing::Alike(count.min(self.file_bytes / bytes))
            }
            _ => Packing::Loose,
        }
    }
}
