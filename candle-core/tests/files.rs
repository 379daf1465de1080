//! Model files as people have them: split, cut short, or left behind by Git LFS.

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use std::fs::{self, File};
use std::io::Cursor;
use tempfile::tempdir;
use tokenizers::Tokenizer;

fn assert_error<T>(outcome: candle_core::Result<T>, says: &str) {
    let message = outcome.err().expect("an error").to_string();
    assert!(message.contains(says), "{message}");
}

fn header(metadata: &[(&str, &Value)]) -> Result<Vec<u8>> {
    let mut file = Cursor::new(Vec::new());
    gguf_file::write(&mut file, metadata, &[])?;
    Ok(file.into_inner())
}

#[test]
fn any_part_opens_the_whole_of_a_split_model() -> Result<()> {
    let folder = tempdir()?;
    let part = |index: u16| {
        folder
            .path()
            .join(format!("m-0000{}-of-00002.gguf", index + 1))
    };
    for (index, name) in [(0, "a"), (1, "b")] {
        let tensor = QTensor::quantize(
            &Tensor::new(&[f32::from(index); 8], &Device::Cpu)?,
            GgmlDType::F32,
        )?;
        let split = [
            ("split.no", &Value::U16(index)),
            ("split.count", &Value::U16(2)),
            ("split.tensors.count", &Value::I32(2)),
        ];
        gguf_file::write(&mut File::create(part(index))?, &split, &[(name, &tensor)])?;
    }
    for index in 0..2 {
        let (header, mut parts) = gguf_file::open(part(index))?;
        for (name, value) in [("b", 1f32), ("a", 0.)] {
            let tensor = header.tensor(&mut parts, name, &Device::Cpu)?;
            assert_eq!(
                tensor.dequantize(&Device::Cpu)?.to_vec1::<f32>()?,
                [value; 8]
            );
        }
    }
    let mut first = File::options().read(true).write(true).open(part(0))?;
    assert_error(
        Content::read(&mut first)?.tensor(&mut first, "b", &Device::Cpu),
        "split into 2",
    );
    fs::remove_file(part(1))?;
    assert_error(gguf_file::open(part(0)), "m-00002-of-00002.gguf");
    first.set_len(first.metadata()?.len() - 8)?;
    assert_error(gguf_file::open(part(0)), "truncated");
    Ok(())
}

#[test]
fn a_vast_array_is_refused_before_it_is_read() -> Result<()> {
    const LENGTH: usize = 30_000_000;
    let mut file = header(&[("vast", &Value::Array(vec![Value::U8(0xab)]))])?;
    let element = file.iter().position(|&byte| byte == 0xab).unwrap();
    file[element - 8..element].copy_from_slice(&LENGTH.to_le_bytes());
    file.resize(element + LENGTH, 0);
    assert_error(Content::read(&mut Cursor::new(file)), "exceeds max 4194304");
    Ok(())
}

#[test]
fn a_git_lfs_pointer_is_named() -> Result<()> {
    let folder = tempdir()?;
    let path = &folder.path().join("model");
    fs::write(
        path,
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    )?;
    assert_error(gguf_file::open(path), "Git LFS pointer");
    assert_error(
        candle_core::safetensors::load(path, &Device::Cpu),
        "Git LFS pointer",
    );
    // SAFETY: nothing writes to the file meanwhile.
    assert_error(
        unsafe { candle_core::safetensors::MmapedSafetensors::new(path) },
        "Git LFS pointer",
    );
    assert_error(candle_core::pickle::read_all(path), "Git LFS pointer");
    Ok(())
}

#[test]
fn a_vocabulary_is_split_as_its_file_says() -> Result<()> {
    let texts = |all: &[&str]| Value::Array(all.iter().map(|&s| Value::String(s.into())).collect());
    let tokenizer = |kind: &str| -> Result<_> {
        let file = header(&[
            ("tokenizer.ggml.model", &Value::String("gpt2".into())),
            ("tokenizer.ggml.pre", &Value::String(kind.into())),
            (
                "tokenizer.ggml.tokens",
                &texts(&["Ġ", "1", "11", "111", "1111"]),
            ),
            ("tokenizer.ggml.merges", &texts(&["1 1", "11 11"])),
        ])?;
        Ok(Tokenizer::from_gguf(&Content::read(&mut Cursor::new(
            file,
        ))?))
    };
    for (kind, ids) in [
        ("gpt-2", &[4][..]),
        ("smollm", &[1, 1, 1, 1]),
        ("llama-bpe", &[3, 1]),
    ] {
        let encoding = tokenizer(kind)??
            .encode("1111", false)
            .map_err(anyhow::Error::from_boxed)?;
        assert_eq!(encoding.get_ids(), ids, "{kind}");
    }
    assert_error(tokenizer("tekken")?, "\"tekken\", which is not supported");
    Ok(())
}
