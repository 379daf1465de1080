use anyhow::{Error, Result};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{linear, VarBuilder};
use candle_transformers::models::bert::{BertModel, Config};
use tokenizers::{EncodeInput, Encoding, PaddingParams, Tokenizer, TruncationParams};

struct Bert {
    model: BertModel,
    tokenizer: Tokenizer,
    weights: VarBuilder<'static>,
    width: usize,
}

impl Bert {
    fn load(folder: &str, device: &Device) -> Result<Self> {
        let config: Config =
            serde_json::from_slice(&std::fs::read(format!("{folder}/config.json"))?)?;
        let file = std::fs::read(format!("{folder}/model.safetensors"))?;
        let weights = VarBuilder::from_buffered_safetensors(file, DType::F16, device)?;
        let mut tokenizer =
            Tokenizer::from_file(format!("{folder}/tokenizer.json")).map_err(Error::from_boxed)?;
        // A batch is padded to its longest text, and no text is longer than 512 tokens.
        tokenizer.with_padding(Some(PaddingParams::default()));
        tokenizer
            .with_truncation(Some(TruncationParams::default()))
            .map_err(Error::from_boxed)?;
        let model = BertModel::load(weights.clone(), &config)?;
        Ok(Self {
            model,
            tokenizer,
            weights,
            width: config.hidden_size,
        })
    }

    /// The state of each token, and a mask that is zero at padding.
    fn states(&self, batch: Vec<EncodeInput>) -> Result<(Tensor, Tensor)> {
        let batch = self
            .tokenizer
            .encode_batch(batch, true)
            .map_err(Error::from_boxed)?;
        let rows = |field: fn(&Encoding) -> &[u32]| {
            Tensor::new(
                Vec::from_iter(batch.iter().map(|one| field(one).to_vec())),
                &self.model.device,
            )
        };
        let (ids, types) = (rows(Encoding::get_ids)?, rows(Encoding::get_type_ids)?);
        let mask = rows(Encoding::get_attention_mask)?;
        Ok((self.model.forward(&ids, &types, Some(&mask))?, mask))
    }

    /// The mean of each text's tokens, with a length of one. Sums are in f32, as f16 could overflow.
    fn embed(&self, texts: &[String]) -> Result<Tensor> {
        let (states, mask) =
            self.states(texts.iter().map(|text| text.as_str().into()).collect())?;
        let mask = mask.to_dtype(DType::F32)?.unsqueeze(2)?;
        let sums = states.to_dtype(DType::F32)?.broadcast_mul(&mask)?.sum(1)?;
        Ok(sums.broadcast_div(&sums.sqr()?.sum_keepdim(1)?.sqrt()?)?)
    }

    /// A cross-encoder reads the query together with each text, and scores its first token.
    fn rerank(&self, query: &str, texts: &[String]) -> Result<Vec<f32>> {
        let (states, _) = self.states(
            texts
                .iter()
                .map(|text| (query, text.as_str()).into())
                .collect(),
        )?;
        let pooler = linear(self.width, self.width, self.weights.pp("bert.pooler.dense"))?;
        let classifier = linear(self.width, 1, self.weights.pp("classifier"))?;
        let pooled = pooler
            .forward(&states.get_on_dim(1, 0)?.contiguous()?)?
            .tanh()?;
        Ok(classifier
            .forward(&pooled)?
            .squeeze(1)?
            .to_dtype(DType::F32)?
            .to_vec1()?)
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args());
    let [_, embedder, reranker, query, texts @ ..] = &arguments[..] else {
        anyhow::bail!("usage: search EMBEDDER RERANKER QUERY TEXT...")
    };
    let device = Device::best_rocm()?;
    let vectors = Bert::load(embedder, &device)?.embed(&arguments[3..])?;
    let cosines = vectors
        .broadcast_mul(&vectors.get(0)?)?
        .sum(1)?
        .to_vec1::<f32>()?;
    let scores = Bert::load(reranker, &device)?.rerank(query, texts)?;
    for ((text, cosine), score) in texts.iter().zip(&cosines[1..]).zip(scores) {
        println!("{cosine:.3} {score:7.3}  {text}");
    }
    Ok(())
}
