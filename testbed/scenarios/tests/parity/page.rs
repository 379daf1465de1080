//! The text of `docs/parity.md`.

use crate::table::Table;
use candle_overlay::VERSION;
use std::collections::BTreeSet;

pub fn text(
    [tensors, quantized]: &[Table; 2],
    covered: &BTreeSet<String>,
    total: usize,
    left_out: &[(&[&str], &str)],
) -> String {
    let (tensors, quantized) = (markdown(tensors, covered), markdown(quantized, covered));
    let covered = covered.len();
    let row = |(starts, why): &(&[&str], &str)| format!("| `{}` | {why} |\n", starts.join("`, `"));
    let left_out: String = left_out.iter().map(row).collect();
    format!(
        "\
# Parity with Candle's CUDA kernels

The published candle-kernels {VERSION} defines {total} kernels for compute capability 9.0, counting once a template, and kernels that
differ only in their number of rows. For {covered} of them the op runs on `Device::Rocm` in the same types. The rest are listed at the end.

The test `testbed/scenarios/tests/parity` runs one small case of each cell below, and compares it with the CPU's result in f64.
It fails on a wrong result, on a CUDA kernel whose op is missing or refused, and if this page differs from what it saw. `make test`
runs it on the simulator, and `cargo xtask parity` writes the page again. Other tests cover sizes, layouts and [edge cases](ops.md).

| Mark | On ROCm |
|---|---|
| ✓ | It runs, and candle-kernels has a kernel for it |
| + | It runs, and candle-kernels has none. CUDA's `matmul` comes from cuBLAS |
| none | An error that names the dtype |

## Tensors

{tensors}
## Quantized weights

{quantized}
## Left out

| Kernels | Reason |
|---|---|
{left_out}"
    )
}

/// Neighbouring ops with the same marks share a line.
fn markdown(table: &Table, kernels: &BTreeSet<String>) -> String {
    let mut lines = Vec::new();
    for row in &table.rows {
        let mark = |column| match (row.runs[column], &table.kernels(row, column, kernels)[..]) {
            (false, _) => " ",
            (true, []) => "+",
            (true, _) => "✓",
        };
        let marks = Vec::from_iter((0..table.types.len()).map(mark));
        lines.push((row.op.as_str(), marks.join(" | ")));
    }
    let rule = ":-:|".repeat(table.types.len());
    let mut text = format!("| Op | {} |\n|---|{rule}\n", table.types.join(" | "));
    for alike in lines.chunk_by(|a, b| a.1 == b.1) {
        let ops = Vec::from_iter(alike.iter().map(|(op, _)| *op));
        text += &format!("| {} | {} |\n", ops.join(", "), alike[0].1);
    }
    text
}
