//! Which ops ran in which types, and whether that covers the CUDA kernels.

use anyhow::{ensure, Result};
use std::collections::BTreeSet;

pub struct Table {
    /// In lower case, as in the kernels' names.
    pub types: Vec<String>,
    /// The types that a kernel serves if its name has none, as with a template.
    pub template_types: Vec<String>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub op: String,
    /// The names of the op's CUDA kernels, with spaces between them and `*` for the type.
    pub kernels: String,
    /// For each type, whether the op gave the right result. Otherwise it was refused.
    pub runs: Vec<bool>,
}

impl Table {
    /// Those of `all` that do a row's op in one type.
    pub fn kernels<'a>(&self, row: &Row, column: usize, all: &'a BTreeSet<String>) -> Vec<&'a str> {
        let name = &self.types[column];
        let patterns = row.kernels.split_whitespace();
        let patterns =
            patterns.filter(|one| one.contains('*') || self.template_types.contains(name));
        let found = patterns.filter_map(|pattern| all.get(&pattern.replace('*', name)));
        found.map(String::as_str).collect()
    }
}

/// Each kernel must belong to a row whose op runs in the kernel's type.
pub fn cover(tables: &[Table], kernels: &BTreeSet<String>) -> Result<()> {
    let mut unclaimed: BTreeSet<&str> = kernels.iter().map(String::as_str).collect();
    let mut problems = Vec::new();
    for table in tables {
        for row in &table.rows {
            for (column, name) in table.types.iter().enumerate() {
                for kernel in table.kernels(row, column, kernels) {
                    unclaimed.remove(kernel);
                    if !row.runs[column] {
                        problems.push(format!("{} refuses {name}, unlike {kernel}", row.op));
                    }
                }
            }
        }
    }
    problems.extend(unclaimed.iter().map(|kernel| format!("no op has {kernel}")));
    ensure!(problems.is_empty(), problems.join("\n"));
    Ok(())
}

#[test]
fn a_kernel_needs_an_op_that_runs_in_its_type() {
    let problems = |kernel: &str, runs: [bool; 3]| {
        let table = Table {
            types: ["u8", "f16", "f32"].map(String::from).into(),
            template_types: vec!["f16".into()],
            rows: vec![Row {
                op: "neg".into(),
                kernels: "uneg_* tiled".into(),
                runs: runs.into(),
            }],
        };
        let outcome = cover(&[table], &[kernel.to_owned()].into());
        outcome.map_or_else(|error| error.to_string(), |()| String::new())
    };
    let (floats, only_u8) = ([false, true, true], [true, false, false]);
    assert_eq!(problems("uneg_f32", floats), "");
    assert_eq!(problems("tiled", floats), "");
    assert_eq!(
        problems("uneg_u8", floats),
        "neg refuses u8, unlike uneg_u8"
    );
    assert_eq!(problems("tiled", only_u8), "neg refuses f16, unlike tiled");
    assert_eq!(problems("uabs_f32", floats), "no op has uabs_f32");
    assert_eq!(problems("uneg_f64", floats), "no op has uneg_f64");
}
