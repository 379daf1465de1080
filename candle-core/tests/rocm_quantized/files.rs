//! GGUF and GGML files, whole and damaged.

use anyhow::{bail, ensure, Result};
use candle_core::quantized::{ggml_file, gguf_file, GgmlDType, QTensor};
use candle_core::Device;
use std::io::Cursor;
use test_support::weights::{Weights, TYPES};
use test_support::*;

/// The last one ends on the files' alignment, so that no padding follows it.
const SHAPES: [(&str, [usize; 2]); 2] = [("first.weight", [3, 256]), ("last.weight", [16, 256])];

fn two_tensors(case: &mut Case, dtype: GgmlDType) -> Result<[Weights; 2]> {
    let [first, last] = SHAPES.map(|(_, dims)| case.weights(dtype, &dims));
    Ok([first?, last?])
}

fn gguf([first, last]: &[Weights; 2], device: &Device) -> Result<Vec<u8>> {
    let (first, last) = (first.on(device)?, last.on(device)?);
    let mut file = Cursor::new(Vec::new());
    gguf_file::write(
        &mut file,
        &[],
        &[(SHAPES[0].0, &first), (SHAPES[1].0, &last)],
    )?;
    Ok(file.into_inner())
}

/// Version 3 of `ggjt`, with no vocabulary. The last tensor claims `last_dims`.
fn ggml(tensors: &[Weights; 2], last_dims: &[u32]) -> Vec<u8> {
    const Q4_0: u32 = 2;
    let bytes = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut file: Vec<u8> = bytes(&[u32::from_be_bytes(*b"ggjt"), 3, 0, 0, 0, 0, 0, 0, 0]);
    for (i, dims) in [&[3, 256], last_dims].into_iter().enumerate() {
        let name = SHAPES[i].0;
        let mut header = vec![dims.len() as u32, name.len() as u32, Q4_0];
        header.extend(dims.iter().rev());
        file.extend(bytes(&header));
        file.extend(name.bytes());
        file.resize(file.len().next_multiple_of(32), 0);
        file.extend(&tensors[i].bytes);
    }
    file
}

fn holds(tensor: &QTensor, weights: &Weights) -> Result<()> {
    ensure!(tensor.device().is_rocm() && tensor.shape() == weights.wide.shape());
    ensure!(tensor.data()? == weights.bytes, "the bytes differ");
    Ok(())
}

fn names_the_last_tensor<T>(outcome: candle_core::Result<T>, cause: &str) -> Result<()> {
    let Err(error) = outcome else {
        bail!("no error");
    };
    let message = error.to_string();
    ensure!(
        message.contains(SHAPES[1].0) && message.contains(cause),
        "{message}"
    );
    Ok(())
}

#[test]
fn a_gguf_file_loads_and_is_written_back() {
    for_all(&TYPES, 1, |case, dtype| {
        let tensors = two_tensors(case, dtype)?;
        let mut file = Cursor::new(gguf(&tensors, &Device::Cpu)?);
        ensure!(
            gguf(&tensors, gpu())? == *file.get_ref(),
            "the files differ"
        );
        let content = gguf_file::Content::read(&mut file)?;
        for ((name, _), weights) in SHAPES.iter().zip(&tensors) {
            holds(&content.tensor(&mut file, name, gpu())?, weights)?;
            let (info, offset) = (&content.tensor_infos[*name], content.tensor_data_offset);
            holds(&info.read(&mut file, offset, gpu())?, weights)?;
        }
        Ok(())
    });
}

#[test]
fn a_truncated_gguf_file_loses_only_what_is_cut() {
    for_all(&TYPES, 1, |case, dtype| {
        let tensors = two_tensors(case, dtype)?;
        let (whole, size) = (gguf(&tensors, &Device::Cpu)?, tensors[1].bytes.len());
        for lost in [1, case.between(1, size), size] {
            let mut file = Cursor::new(&whole[..whole.len() - lost]);
            let content = gguf_file::Content::read(&mut file)?;
            names_the_last_tensor(content.tensor(&mut file, SHAPES[1].0, gpu()), "truncated")?;
            holds(&content.tensor(&mut file, SHAPES[0].0, gpu())?, &tensors[0])?;
        }
        Ok(())
    });
}

#[test]
fn a_gguf_tensor_that_claims_more_than_it_has() {
    let claims: [(&[usize], u64, &str); 6] = [
        (&[17, 256], 0, "truncated"),
        (&[1 << 40, 256], 0, "truncated"),
        (&[16, 256], u64::MAX, "truncated"),
        (&[256, 16], 0, "cannot be made of Q4_0 blocks"),
        (&[1 << 62, 256], 0, "cannot be made of Q4_0 blocks"),
        (&[], 0, "cannot be made of Q4_0 blocks"),
    ];
    for_all(&claims, 1, |case, (dims, later, cause)| {
        let mut file = Cursor::new(gguf(&two_tensors(case, GgmlDType::Q4_0)?, &Device::Cpu)?);
        let mut content = gguf_file::Content::read(&mut file)?;
        let info = content.tensor_infos.get_mut(SHAPES[1].0).unwrap();
        (info.shape, info.offset) = (dims.into(), info.offset.saturating_add(later));
        names_the_last_tensor(content.tensor(&mut file, SHAPES[1].0, gpu()), cause)
    });
}

/// Its bytes are all in the file, but the last of them are another tensor's.
#[test]
fn a_gguf_tensor_that_runs_into_the_next() {
    for_all(&[GgmlDType::Q4_0, GgmlDType::F32], 1, |case, dtype| {
        let mut file = Cursor::new(gguf(&two_tensors(case, dtype)?, &Device::Cpu)?);
        let mut content = gguf_file::Content::read(&mut file)?;
        let first = SHAPES[0].0;
        content.tensor_infos.get_mut(first).unwrap().shape = (4, 256).into();
        let error = content.tensor(&mut file, first, gpu()).err();
        let message = error.map(|error| error.to_string()).unwrap_or_default();
        ensure!(
            message.contains(first) && message.contains("the next tensor"),
            "{message:?}"
        );
        Ok(())
    });
}

#[test]
fn a_ggml_file_whole_and_damaged() {
    for_all(&[GgmlDType::Q4_0], 1, |case, dtype| {
        let tensors = two_tensors(case, dtype)?;
        let read = |file: &[u8]| ggml_file::Content::read(&mut Cursor::new(file), gpu());
        let whole = ggml(&tensors, &[16, 256]);
        let content = read(&whole)?;
        for ((name, _), weights) in SHAPES.iter().zip(&tensors) {
            holds(&content.tensors[*name], weights)?;
        }
        names_the_last_tensor(read(&whole[..whole.len() - 1]), "truncated")?;
        names_the_last_tensor(read(&ggml(&tensors, &[u32::MAX, 1 << 20])), "truncated")?;
        let misfits: [&[u32]; 2] = [&[256, 16], &[u32::MAX, u32::MAX, 256]];
        misfits.into_iter().try_for_each(|dims| {
            names_the_last_tensor(read(&ggml(&tensors, dims)), "cannot be made of Q4_0 blocks")
        })
    });
}
