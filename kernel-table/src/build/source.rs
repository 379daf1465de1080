//! Assembles one self-contained text for a `.hip` file, which hipcc and hiprtc both take.

use crate::args::{CONSTANTS, STRUCTS};
use crate::family::DType;
use crate::table::{FAMILIES, OPERATION_SETS};
use std::collections::HashSet;
use std::fs;
use std::path::Path;

/// Stands for the C++ twins of the table's enums and of the shared constants and structs.
const INTERFACE: &str = "#include <interface>";

pub fn assemble(root: &Path, folder: &str, module: &str) -> Result<String, String> {
    whole(root, &format!("{folder}/{module}.hip"), &instances(module))
}

/// The text that a generated kernel starts with.
pub fn library(root: &Path, name: &str) -> Result<String, String> {
    whole(root, &format!("generated/{name}.h"), "")
}

fn whole(root: &Path, file: &str, instances: &str) -> Result<String, String> {
    let mut text = String::new();
    inline(root, file, &mut HashSet::new(), &mut text)?;
    text += "#line 1 \"instances\"\n";
    text += instances;
    // A namespace keeps our names apart from those that a compiler predefines.
    Ok(format!(
        "namespace candle {{\n{}}}\n",
        text.replace(INTERFACE, &interface(&text))
    ))
}

/// Quoted includes are relative to `root`, and each is taken once.
fn inline(
    root: &Path,
    file: &str,
    seen: &mut HashSet<String>,
    out: &mut String,
) -> Result<(), String> {
    if !seen.insert(file.to_owned()) {
        return Ok(());
    }
    let path = root.join(file);
    let text = fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    *out += &format!("#line 1 {file:?}\n");
    for (line, next_number) in text.lines().zip(2..) {
        match line
            .strip_prefix("#include \"")
            .and_then(|rest| rest.strip_suffix('"'))
        {
            Some(header) => {
                inline(root, header, seen, out)?;
                *out += &format!("#line {next_number} {file:?}\n");
            }
            None => *out += &format!("{line}\n"),
        }
    }
    Ok(())
}

fn instances(module: &str) -> String {
    let families = FAMILIES.iter().filter(|family| family.module == module);
    families
        .flat_map(|family| family.instances())
        .map(|instance| {
            let family = instance.family;
            format!(
                "KERNEL({}) {}(ARGUMENT {} args, u64 first_block) {{ \
                 {}<{}::{}, {}>(args, first_block + block_index()); }}\n",
                family.max_threads,
                instance.name(),
                family.args,
                family.template(),
                family.set.name,
                instance.operation(),
                instance.dtype.name(),
            )
        })
        .collect()
}

/// Only what `text` uses, so that a change to the table recompiles only the files it concerns.
fn interface(text: &str) -> String {
    let mut used: HashSet<&str> = words(text).collect();
    let mut structs = String::new();
    for (name, size, fields) in STRUCTS.iter().copied().flatten().rev() {
        if used.contains(name) {
            used.extend(fields.iter().flat_map(|(_, ty)| words(ty)));
            let fields: String = fields.iter().map(|(name, ty)| field(name, ty)).collect();
            let check = format!("static_assert(sizeof({name}) == {size});");
            structs.insert_str(0, &format!("struct {name} {{ {fields}}};\n{check}\n"));
        }
    }
    let dtypes = DType::ALL.map(|dtype| format!("{dtype:?}"));
    let mut out = format!("enum class DType : u32 {{ {} }};\n", dtypes.join(", "));
    for set in OPERATION_SETS.iter().filter(|set| used.contains(set.name)) {
        let names: Vec<_> = set.operations.iter().map(|(name, _)| *name).collect();
        out += &format!(
            "enum class {} : u32 {{ {} }};\n",
            set.name,
            names.join(", ")
        );
    }
    let constants = CONSTANTS.iter().copied().flatten();
    for (name, value) in constants.filter(|(name, _)| used.contains(name)) {
        out += &format!("constexpr u32 {name} = {value};\n");
    }
    out + &structs
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

/// A Rust field of type `T` or `[T; N]`, in C++.
fn field(name: &str, ty: &str) -> String {
    match words(ty).collect::<Vec<_>>()[..] {
        [element, length] => format!("{element} {name}[{length}]; "),
        _ => format!("{ty} {name}; "),
    }
}
