//! Holds a launch's arguments to the kernel's parameters, which HIP takes on trust.

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::LittleEndian;
use rmpv::Value;
use std::collections::HashMap;

const AMDGPU_METADATA: u32 = 32;

/// The size of each parameter, from the code object's MessagePack note.
pub fn by_kernel(code: &[u8]) -> Option<HashMap<String, Vec<usize>>> {
    let header = FileHeader64::<LittleEndian>::parse(code).ok()?;
    let segments = header.program_headers(LittleEndian, code).ok()?.iter();
    let note = segments
        .filter_map(|segment| segment.notes(LittleEndian, code).ok()?)
        .flat_map(|mut notes| std::iter::from_fn(move || notes.next().ok()?))
        .find(|note| note.name() == b"AMDGPU" && note.n_type(LittleEndian) == AMDGPU_METADATA)?;
    let metadata = rmpv::decode::read_value(&mut note.desc()).ok()?;
    let kernels = metadata["amdhsa.kernels"].as_array()?.iter();
    kernels
        .map(|kernel| Some((kernel[".name"].as_str()?.into(), sizes(kernel)?)))
        .collect()
}

fn sizes(kernel: &Value) -> Option<Vec<usize>> {
    let is_hidden = |kind: &str| kind.starts_with("hidden_");
    let parameters = kernel[".args"].as_array().into_iter().flatten();
    parameters
        .filter(|parameter| !parameter[".value_kind"].as_str().is_some_and(is_hidden))
        .map(|parameter| Some(parameter[".size"].as_u64()? as usize))
        .collect()
}

pub fn check(parameters: &[usize], arguments: &[usize]) -> Result<(), String> {
    let (wanted, given) = (parameters.len(), arguments.len());
    if wanted != given {
        return Err(format!("it takes {wanted} arguments, but got {given}"));
    }
    let sizes = parameters.iter().zip(arguments);
    match sizes.zip(1..).find(|((wanted, given), _)| wanted != given) {
        Some(((wanted, given), number)) => Err(format!(
            "argument {number} has {given} bytes, but the parameter has {wanted}"
        )),
        None => Ok(()),
    }
}
