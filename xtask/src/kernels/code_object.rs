//! Reads each kernel's resources and instructions out of a code object, with LLVM's tools.

use crate::process;
use crate::rocm_root::RocmRoot;
use anyhow::{bail, Context, Result};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use wait_counters::Line;

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Accumulation registers included.
    pub vector_registers: u32,
    pub scalar_registers: u32,
    pub lds: u32,
    pub scratch: u32,
    pub max_threads: u32,
    pub wave_size: u32,
    pub code: Vec<Line>,
}

impl Kernel {
    pub fn mnemonics(&self) -> impl Iterator<Item = &str> {
        // RDNA3 pairs two instructions on a line.
        let instructions = self.code.iter().flat_map(|line| line.text.split("::"));
        instructions.filter_map(|text| text.split_whitespace().next())
    }
}

pub fn read(rocm: &RocmRoot, bundle: &Path) -> Result<Vec<Kernel>> {
    // The compiler wraps the one ELF file in an offload bundle.
    let bytes = fs::read(bundle)?;
    let start = bytes.windows(4).position(|magic| magic == b"\x7fELF");
    let elf = bundle.with_extension("elf");
    fs::write(&elf, &bytes[start.context("no ELF file in the bundle")?..])?;
    let tool = |name, option| {
        process::stdout(Command::new(rocm.launcher()).args([name, option]).arg(&elf))
    };

    let mut kernels = parse_notes(&tool("llvm-readelf", "--notes")?)?;
    let mut functions = parse_disassembly(&tool("llvm-objdump", "--disassemble")?);
    for kernel in &mut kernels {
        let found = functions
            .remove(&kernel.name)
            .filter(|code| !code.is_empty());
        kernel.code = found.with_context(|| format!("no code for {}", kernel.name))?;
    }
    // Its instructions would escape the rules.
    if let Some(name) = functions.keys().next() {
        bail!("{name} in {} is not inlined", bundle.display());
    }
    Ok(kernels)
}

/// The notes are YAML. A kernel is an item of the list at the first level of indentation.
fn parse_notes(notes: &str) -> Result<Vec<Kernel>> {
    let kernels = notes.split("\n  - .").skip(1);
    kernels
        .map(|text| {
            let fields: HashMap<_, _> = text
                .split("\n    .")
                .filter_map(|field| field.lines().next()?.split_once(':'))
                .collect();
            let field = |key| {
                fields
                    .get(key)
                    .map(|value| value.trim())
                    .with_context(|| format!("a kernel has no {key}"))
            };
            Ok(Kernel {
                name: field("name")?.into(),
                vector_registers: field("vgpr_count")?.parse()?,
                scalar_registers: field("sgpr_count")?.parse()?,
                lds: field("group_segment_fixed_size")?.parse()?,
                scratch: field("private_segment_fixed_size")?.parse()?,
                max_threads: field("max_flat_workgroup_size")?.parse()?,
                wave_size: field("wavefront_size")?.parse()?,
                code: Vec::new(),
            })
        })
        .collect()
}

fn parse_disassembly(listing: &str) -> HashMap<String, Vec<Line>> {
    let instruction = |line: &str| {
        let (text, comment) = line.split_once("//")?;
        let address = comment.split_once(':')?.0.trim();
        Some(Line {
            address: u64::from_str_radix(address, 16).ok()?,
            text: text.trim().into(),
        })
    };
    let functions = listing.split("\n\n").filter_map(|function| {
        let (label, code) = function.split_once(">:\n")?;
        let code = code.lines().filter_map(instruction).collect();
        Some((label.split_once('<')?.1.into(), code))
    });
    functions.collect()
}
