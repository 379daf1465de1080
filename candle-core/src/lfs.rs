//! Git LFS pointers, which a clone made without Git LFS has in place of its large files.

use crate::{bail, Result};
use std::io::{Read, Seek};

/// Fails if `start`, which is four or more of a file's first bytes, is how a pointer starts.
pub(crate) fn refuse_pointer(start: &[u8]) -> Result<()> {
    const POINTER: &[u8] = b"version https://git-lfs";
    let shared = start.len().min(POINTER.len());
    if shared >= 4 && start[..shared] == POINTER[..shared] {
        bail!("this is a Git LFS pointer, and not the file itself: run `git lfs pull`")
    }
    Ok(())
}

/// A pointer would otherwise be reported as a header that is too large.
pub(crate) fn safetensors(data: &[u8]) -> Result<safetensors::SafeTensors<'_>> {
    refuse_pointer(data)?;
    Ok(safetensors::SafeTensors::deserialize(data)?)
}

pub(crate) fn zip<R: Read + Seek>(mut reader: R) -> Result<zip::ZipArchive<R>> {
    let mut start = Vec::new();
    reader.by_ref().take(32).read_to_end(&mut start)?;
    refuse_pointer(&start)?;
    Ok(zip::ZipArchive::new(reader)?)
}
