//! Both sides' counts beside each other, and who needs less.

use anyhow::{ensure, Result};
use kernel_cost::{abbreviated, Count, Report, FIGURES};

/// The figures of which we should need no more. Most lines of `moved` can be a kernel's narrow
/// stores, so `filled` is judged by itself too.
const JUDGED: [&str; 4] = ["issue", "conflicts", "moved", "filled"];

/// One layer of one type of weights, in one phase.
pub struct Heat {
    name: String,
    pub ours: Report,
    pub theirs: Report,
    pub weight_bytes: i64,
}

impl Heat {
    pub fn new(name: &str) -> Self {
        Heat {
            name: name.into(),
            ours: Report::default(),
            theirs: Report::default(),
            weight_bytes: 0,
        }
    }

    /// A side that left part of the layer to the CPU would look cheap.
    pub fn check(&self) -> Result<()> {
        for (side, report) in [("our side", &self.ours), ("llama.cpp", &self.theirs)] {
            let (read, all) = (report.total()[Count::MemoryReadBytes], self.weight_bytes);
            // The file's bytes include the names and padding of its tensors.
            ensure!(
                read >= all - all / 100,
                "{side} read {read} bytes on the GPU, for a layer of {all}"
            );
        }
        Ok(())
    }

    pub fn losses(&self) -> impl Iterator<Item = String> {
        let totals = [self.ours.total(), self.theirs.total()];
        let figures = FIGURES.iter().flat_map(|(_, figures)| *figures);
        figures.filter_map(move |figure| {
            let [ours, theirs] = totals.each_ref().map(figure.value);
            (JUDGED.contains(&figure.title) && ours > theirs).then(|| {
                let [ours, theirs] = [ours, theirs].map(abbreviated);
                format!("{} {ours} against {theirs}", figure.title)
            })
        })
    }
}

/// A row for each figure, and three columns for each heat. A star marks the figures that are judged.
pub fn table(heats: &[Heat]) -> String {
    let row = |title: &str, cells: &dyn Fn(&Heat) -> [String; 3]| {
        let cells = heats.iter().map(cells);
        let cells = cells.map(|[ours, theirs, ratio]| format!("{ours:>13}{theirs:>10}{ratio:>7}"));
        format!("{title:<13}{}\n", String::from_iter(cells))
    };
    let mut table = String::new();
    for (title, figures) in FIGURES {
        table += &row(title, &|heat| {
            [
                format!("{}: ours", heat.name),
                "llama.cpp".into(),
                "ratio".into(),
            ]
        });
        for figure in figures {
            let star = if JUDGED.contains(&figure.title) {
                '*'
            } else {
                ' '
            };
            table += &row(&format!("{star} {}", figure.title), &|heat| {
                let [ours, theirs] =
                    [&heat.ours, &heat.theirs].map(|side| (figure.value)(&side.total()));
                let ratio = match ours / theirs {
                    ratio if ratio.is_finite() => format!("{ratio:.2}"),
                    _ => "-".into(),
                };
                [abbreviated(ours), abbreviated(theirs), ratio]
            });
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use kernel_cost::Count::*;
    use kernel_cost::Record;
    use std::collections::BTreeMap;

    fn heat(ours: &[(Count, i64)], theirs: &[(Count, i64)]) -> Heat {
        let mut heat = Heat::new("q4_0");
        for (report, counts) in [(&mut heat.ours, ours), (&mut heat.theirs, theirs)] {
            let record = Record {
                kernel: "kernel".into(),
                counts: BTreeMap::from_iter(counts.iter().copied()).into(),
                instructions: Vec::new(),
            };
            report.add(&record, 1);
        }
        heat
    }

    #[test]
    fn we_lose_only_where_a_judged_figure_is_higher() {
        let heat = heat(
            &[
                (MatrixCycles, 20),
                (VectorCycles, 10),
                (LdsConflicts, 3),
                (Waits, 9),
                (FilledBytes, 2),
            ],
            &[(VectorCycles, 40), (FilledBytes, 1), (StoredBytes, 1)],
        );
        assert_eq!(
            Vec::from_iter(heat.losses()),
            ["conflicts 3 against 0", "filled 2 against 1"]
        );
        let table = table(&[heat]);
        let rows = Vec::from_iter(
            table
                .lines()
                .map(|row| Vec::from_iter(row.split_whitespace())),
        );
        assert!(
            rows.contains(&vec!["*", "issue", "30", "40", "0.75"]),
            "{table}"
        );
        assert!(rows.contains(&vec!["waits", "9", "0", "-"]), "{table}");
        assert_eq!(
            rows.iter().filter(|row| row[0] == "*").count(),
            JUDGED.len()
        );
    }

    #[test]
    fn each_side_must_read_the_weights() {
        let mut heat = heat(&[(MemoryReadBytes, 1000)], &[(MemoryReadBytes, 700)]);
        heat.weight_bytes = 700;
        heat.check().unwrap();
        heat.weight_bytes = 1000;
        let error = heat.check().unwrap_err().to_string();
        assert_eq!(
            error,
            "llama.cpp read 700 bytes on the GPU, for a layer of 1000"
        );
    }
}
