//! Which targets a library has kernels for. RCCL crashes the process on a GPU that it has none for.
//!
//! They are in one section, as a bundle in the format of clang-offload-bundler.

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache, ReadRef};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const PLAIN: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// More than one block of zstd's, which is more than a bundle's list of entries.
const START_BYTES: u64 = 256 << 10;

/// `None` if that cannot be told, as where the kernels are kept in other files.
pub fn targets(library: &Path) -> Option<Vec<String>> {
    let file = &ReadCache::new(File::open(library).ok()?);
    let header = FileHeader64::<LittleEndian>::parse(file).ok()?;
    let sections = header.sections(LittleEndian, file).ok()?;
    let (_, section) = sections.section_by_name(LittleEndian, b".hip_fatbin")?;
    let (offset, size) = section.file_range(LittleEndian)?;
    let start = file.read_bytes_at(offset, size.min(START_BYTES)).ok()?;
    match start.starts_with(COMPRESSED) {
        true => entries(&first_block(start)?),
        false => entries(start),
    }
}

/// The whole takes a gigabyte, and a decoder holds back as much as the frame's window. So the first
/// block gets a frame of its own.
fn first_block(compressed: &[u8]) -> Option<Vec<u8>> {
    const WINDOW_OF_128_KIB: [u8; 2] = [0, 0x38];
    // The length of the bundler's own header depends on its version.
    let at = compressed.windows(4).take(64).position(|it| it == ZSTD)?;
    let (&flags, rest) = compressed[at + 4..].split_first()?;
    let has_window = flags & 0x20 == 0;
    let size_bytes = [usize::from(!has_window), 2, 4, 8][usize::from(flags >> 6)];
    let blocks = rest.get(usize::from(has_window) + size_bytes..)?;
    let (first, rest) = blocks.split_first()?;
    let frame = [ZSTD, &WINDOW_OF_128_KIB, &[first | 1], rest].concat();
    let mut decoder = ruzstd::decoding::StreamingDecoder::new(&frame[..]).ok()?;
    let mut block = Vec::new();
    decoder.read_to_end(&mut block).ok().map(|_| block)
}

fn entries(bundle: &[u8]) -> Option<Vec<String>> {
    let mut rest = bundle.strip_prefix(PLAIN)?;
    let number = |rest: &mut &[u8]| {
        let bytes = rest.split_off(..8)?.try_into().ok()?;
        usize::try_from(u64::from_le_bytes(bytes)).ok()
    };
    let mut targets = Vec::new();
    for _ in 0..number(&mut rest)? {
        let _offset_and_size = rest.split_off(..16)?;
        let length = number(&mut rest)?;
        let name = std::str::from_utf8(rest.split_off(..length)?).ok()?;
        // As in `hipv4-amdgcn-amd-amdhsa--TARGET:xnack-`.
        if let Some((_, target)) = name.split_once("amdhsa--") {
            targets.extend(target.split(':').take(1).map(String::from));
        }
    }
    targets.dedup();
    Some(targets).filter(|targets| !targets.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_names_its_targets_and_a_cut_one_none() {
        let names = [
            "host-x86_64-unknown-linux-gnu-",
            "hipv4-amdgcn-amd-amdhsa--one:xnack+",
            "hipv4-amdgcn-amd-amdhsa--one:xnack-",
            "hipv4-amdgcn-amd-amdhsa--two-generic",
        ];
        let mut bundle = [PLAIN, &4u64.to_le_bytes()].concat();
        for name in names {
            bundle.extend([7, 9, name.len() as u64].map(u64::to_le_bytes).concat());
            bundle.extend(name.bytes());
        }
        assert_eq!(entries(&bundle).unwrap(), ["one", "two-generic"]);
        assert!((0..bundle.len()).all(|end| entries(&bundle[..end]).is_none()));
    }
}
