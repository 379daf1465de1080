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
    assert_error(tokenizer("bloom")?, "\"bloom\", which is not supported");
    Ok(())
}

#[test]
fn a_sentencepiece_vocabulary_merges_by_score() -> Result<()> {
    let pieces = [
        ("<unk>", 0., 2),
        ("<s>", 0., 3),
        ("<0xC3>", 0., 6),
        ("<0xA9>", 0., 6),
        ("▁", -9., 1),
        ("a", -9., 1),
        ("b", -9., 1),
        ("▁a", -2., 1),
        ("ab", -1., 1),
    ];
    let metadata = [
        ("model", Value::String("llama".into())),
        (
            "tokens",
            Value::Array(pieces.map(|piece| Value::String(piece.0.into())).into()),
        ),
        (
            "scores",
            Value::Array(pieces.map(|piece| Value::F32(piece.1)).into()),
        ),
        (
            "token_type",
            Value::Array(pieces.map(|piece| Value::I32(piece.2)).into()),
        ),
        ("bos_token_id", Value::U32(1)),
    ];
    let metadata = metadata.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value));
    let file = header(&Vec::from_iter(
        metadata.iter().map(|(key, value)| (&**key, value)),
    ))?;
    let tokenizer = Tokenizer::from_gguf(&Content::read(&mut Cursor::new(file))?)?;
    let encoding = tokenizer.encode("ab aé", true).unwrap();
    assert_eq!(encoding.get_ids(), [1, 4, 8, 7, 2, 3]);
    assert_eq!(tokenizer.decode(encoding.get_ids(), true).unwrap(), "ab aé");
    Ok(())
}

/// A file whose one tensor is a block of 32 weights, of the type with this number.
fn one_block(number: u32, block: &[u8]) -> Result<Cursor<Vec<u8>>> {
    let ones = QTensor::quantize(&Tensor::new(&[1f32; 32], &Device::Cpu)?, GgmlDType::F32)?;
    let mut file = Cursor::new(Vec::new());
    gguf_file::write(&mut file, &[], &[("blk.0.w", &ones)])?;
    let mut bytes = file.into_inner();
    // After the header, the name, the rank and the size. The data starts at the next multiple of 32.
    bytes[24 + 15 + 12..][..4].copy_from_slice(&number.to_le_bytes());
    bytes[64..][..block.len()].copy_from_slice(block);
    Ok(Cursor::new(bytes))
}

#[test]
fn a_type_that_candle_lacks_is_named_with_its_tensor() -> Result<()> {
    for (number, name) in [(16, "IQ2_XXS"), (999, "type 999")] {
        for says in [name, "blk.0.w"] {
            assert_error(Content::read(&mut one_block(number, &[])?), says);
        }
    }
    Ok(())
}

#[cfg(feature = "rocm")]
#[test]
fn iq4_nl_and_mxfp4_load() -> Result<()> {
    for (number, scale, codes, late) in [(20, &[0, 0x3c][..], 0x08, -127.), (39, &[127], 0xf2, -6.)]
    {
        let mut file = one_block(number, &[scale, &[codes; 16]].concat())?;
        let header = Content::read(&mut file)?;
        for device in [Device::Cpu, Device::new_rocm(0)?] {
            let weights = header
                .tensor(&mut file, "blk.0.w", &device)?
                .dequantize(&device)?;
            assert_eq!(weights.to_vec1::<f32>()?, [[1.; 16], [late; 16]].concat());
        }
    }
    Ok(())
}
