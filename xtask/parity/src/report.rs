//! The text of `docs/parity.md`.

use crate::rules::Rule;

pub fn page(rules: &[Rule], counts: &[usize]) -> String {
    let (mut covered_rows, mut listed_rows) = (String::new(), String::new());
    let (mut covered, mut listed) = (0, 0);
    for (rule, count) in rules.iter().zip(counts) {
        match rule {
            Rule::Covered {
                stems, ours, test, ..
            } => {
                covered += count;
                covered_rows += &format!("| {} | {count} | `{ours}` | `{test}` |\n", code(stems));
            }
            Rule::Listed { what, reason } => {
                listed += count;
                listed_rows += &format!("| {} | {count} | {reason} |\n", code(what));
            }
        }
    }
    let total = covered + listed;
    format!(
        "\
# Parity with Candle's CUDA kernels

The published candle-kernels 0.11.1 defines {total} kernels for compute capability 9.0, counting a
template once. {covered} have a counterpart in our op table, and {listed} are listed with a reason.

`cargo xtask parity` writes this page from the rules in `xtask/parity/src/rules.rs`. It fails on a
kernel that no rule matches, on a dtype that our table lacks, and on a test that is missing or
ignored. It reads the tests' names, not which dtypes they run; `make test` runs them on the
simulator.

## Covered

Upstream's names are given without their dtypes. In ours, `{{type}}` is upstream's last dtype,
`{{bits}}` the integer type of the same size, and `{{first}}` its first dtype. `{{format}}` is a block
format, or every one for a template. One form of each of our kernels is named; size, layout and
alignment may pick another. The test `CRATE/MODULE::NAME` is in `CRATE/tests/rocm_*/MODULE.rs`.

| Upstream | Kernels | Ours | Test |
|---|---|---|---|
{covered_rows}
## Not covered

| Upstream | Kernels | Reason |
|---|---|---|
{listed_rows}"
    )
}

fn code(names: &[&str]) -> String {
    format!("`{}`", names.join("`, `"))
}
