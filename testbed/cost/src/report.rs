//! The counts of many dispatches, by kernel and by instruction.

use crate::counts::Counts;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One dispatch, as a line of `--cost-log` holds it.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub kernel: String,
    pub counts: Counts,
    /// An instruction's text and address, and its share of the counts. The cycles of a basic
    /// block go to its first instruction.
    pub instructions: Vec<(String, Counts)>,
}

#[derive(Default)]
pub(crate) struct Kernel {
    pub counts: Counts,
    pub instructions: BTreeMap<String, Counts>,
}

#[derive(Default)]
pub struct Report {
    pub(crate) kernels: BTreeMap<String, Kernel>,
}

impl Report {
    /// Takes the dispatch away if `times` is -1.
    pub fn add(&mut self, record: &Record, times: i64) {
        let kernel = self.kernels.entry(record.kernel.clone()).or_default();
        kernel.counts.add(&record.counts, times);
        for (text, counts) in &record.instructions {
            let sum = kernel.instructions.entry(text.clone()).or_default();
            sum.add(counts, times);
        }
        if kernel.counts == Counts::default() {
            self.kernels.remove(&record.kernel);
        }
    }

    pub fn kernels(&self) -> impl Iterator<Item = (&str, &Counts)> {
        (self.kernels.iter()).map(|(name, kernel)| (&**name, &kernel.counts))
    }

    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.kernels().for_each(|(_, counts)| total.add(counts, 1));
        total
    }
}
