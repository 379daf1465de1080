//! GGUF models in several files, as `llama-gguf-split` writes them: `NAME-00001-of-00003.gguf`.

use crate::quantized::gguf_file::{Content, TensorInfo, Value};
use crate::{bail, Error, Result};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// The files of one model, read as if they lay end to end.
#[derive(Debug)]
pub struct Parts {
    /// Each with where it starts.
    files: Vec<(u64, File)>,
    length: u64,
    position: u64,
}

/// Opens a GGUF model, given its one file or any of its parts. The pair serves wherever a
/// [`Content`] and its reader do.
pub fn open(path: impl AsRef<Path>) -> Result<(Content, Parts)> {
    let path = path.as_ref();
    let (named, file, length) = read_part(path)?;
    let count = number(&named, "split.count").unwrap_or(1);
    if count <= 1 {
        let files = vec![(0, file)];
        return Ok((
            named,
            Parts {
                files,
                length,
                position: 0,
            },
        ));
    }
    let mut whole = Content {
        tensor_infos: Default::default(),
        tensor_data_offset: 0,
        ..named
    };
    let mut parts = Parts {
        files: Vec::new(),
        length: 0,
        position: 0,
    };
    for index in 0..count {
        let path = part_path(path, index, count)?;
        let (part, file, length) = read_part(&path)?;
        check_part(&part, length, index, count).map_err(|error| error.with_path(&path))?;
        for (name, mut info) in part.tensor_infos {
            info.offset += parts.length + part.tensor_data_offset;
            if whole.tensor_infos.insert(name.clone(), info).is_some() {
                bail!("{} holds the tensor {name} a second time", path.display())
            }
        }
        if index == 0 {
            whole.metadata = part.metadata;
        }
        parts.files.push((parts.length, file));
        parts.length += length;
    }
    // Written out again, the metadata must describe one file.
    let expected = number(&whole, "split.tensors.count");
    whole.metadata.retain(|key, _| !key.starts_with("split."));
    if expected.is_some_and(|expected| expected != whole.tensor_infos.len() as u64) {
        bail!(
            "the parts of {} do not hold the tensors that the first counts",
            path.display()
        )
    }
    Ok((whole, parts))
}

impl Content {
    /// Fails if this is one part of a split model.
    pub fn check_whole(&self) -> Result<()> {
        match number(self, "split.count") {
            Some(count @ 2..) => bail!(
                "this file is one part of a model that is split into {count}: read them all with \
                 gguf_file::open"
            ),
            _ => Ok(()),
        }
    }
}

fn number(content: &Content, key: &str) -> Option<u64> {
    match content.metadata.get(key)? {
        Value::I32(value) => u64::try_from(*value).ok(),
        other => other.to_u64().ok(),
    }
}

fn read_part(path: &Path) -> Result<(Content, File, u64)> {
    let read = || -> Result<_> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok((Content::read(&mut BufReader::new(&file))?, file, length))
    };
    read().map_err(|error: Error| error.with_path(path))
}

fn part_path(given: &Path, index: u64, count: u64) -> Result<PathBuf> {
    let ending = format!("-of-{count:05}.gguf");
    let name = given.file_name().and_then(|name| name.to_str());
    let stem = name.and_then(|name| name.strip_suffix(&ending)?.rsplit_once('-'));
    let Some((stem, _)) = stem else {
        let given = given.display();
        bail!("{given} is a part of a split model, so its name must end as in -00001{ending}")
    };
    Ok(given.with_file_name(format!("{stem}-{:05}{ending}", index + 1)))
}

/// A tensor that ran past its file would be read from the next.
fn check_part(part: &Content, length: u64, index: u64, count: u64) -> Result<()> {
    if (number(part, "split.no"), number(part, "split.count")) != (Some(index), Some(count)) {
        bail!("this is not part {} of {count}", index + 1)
    }
    let end = |info: &TensorInfo| {
        let blocks = info.shape.elem_count() / info.ggml_dtype.block_size();
        let bytes = (blocks as u64).saturating_mul(info.ggml_dtype.type_size() as u64);
        (part.tensor_data_offset.saturating_add(info.offset)).saturating_add(bytes)
    };
    match part
        .tensor_infos
        .iter()
        .find(|(_, info)| end(info) > length)
    {
        Some((name, _)) => bail!("the file is truncated: it ends within the tensor {name}"),
        None => Ok(()),
    }
}

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let later = (self.files).partition_point(|(start, _)| *start <= self.position);
        let (start, file) = &mut self.files[later - 1];
        file.seek(SeekFrom::Start(self.position - *start))?;
        let count = file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Parts {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
