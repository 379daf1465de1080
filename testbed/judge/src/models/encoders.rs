//! Text encoders.

use super::calls::Outputs;
use crate::Trial;
use anyhow::{bail, Result};
use candle_core::{DType, Tensor};
use candle_transformers::models::*;

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let mut outputs = Outputs::new();
    for name in &t.case.facts.texts {
        let mask = t.ids(&format!("{name}.mask"))?;
        let all = encode(t, &t.ids(name)?, &mask)?.flatten_to(1)?;
        let flags = mask.flatten_all()?.to_vec1::<u32>()?;
        let unpadded = (0..flags.len() as u32).filter(|&place| flags[place as usize] == 1);
        let unpadded = Tensor::from_iter(unpadded, t.device)?;
        // A NaN at a pad would spoil a pooled embedding, since its weight of zero cannot remove it.
        let poison = (all.to_dtype(DType::F32)?.sum_all()? * 0.)?;
        let kept = all.contiguous()?.index_select(&unpadded, 0)?;
        outputs.insert(
            name.clone(),
            kept.to_dtype(DType::F32)?.broadcast_add(&poison)?,
        );
    }
    Ok(Some(outputs).filter(|outputs| !outputs.is_empty()))
}

fn encode(t: &Trial, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
    let (vb, types) = (t.weights()?, &ids.zeros_like()?);
    let variant = t.case.name.split_once('-').unwrap_or_default().1;
    Ok(match (&*t.case.facts.module, variant) {
        ("bert", "masked_lm") => {
            bert::BertForMaskedLM::load(vb, &t.config()?)?.forward(ids, types, Some(mask))?
        }
        ("bert", _) => bert::BertModel::load(vb, &t.config()?)?.forward(ids, types, Some(mask))?,
        ("distilbert", _) => {
            let is_pad = mask.eq(0u32)?.unsqueeze(1)?.unsqueeze(1)?;
            distilbert::DistilBertModel::load(vb, &t.config()?)?.forward(ids, &is_pad)?
        }
        ("xlm_roberta", "masked_lm") => xlm_roberta::XLMRobertaForMaskedLM::new(&t.config()?, vb)?
            .forward(ids, mask, types, None, None, None)?,
        ("xlm_roberta", _) => {
            let is_nested = vb.contains_tensor("roberta.embeddings.word_embeddings.weight");
            let vb = if is_nested { vb.pp("roberta") } else { vb };
            xlm_roberta::XLMRobertaModel::new(&t.config()?, vb)?
                .forward(ids, mask, types, None, None, None)?
        }
        ("modernbert", _) => {
            modernbert::ModernBertForMaskedLM::load(vb, &t.config()?)?.forward(ids, mask)?
        }
        ("debertav2", _) => debertav2::DebertaV2Model::load(vb, &t.config()?)?.forward(
            ids,
            None,
            Some(mask.clone()),
        )?,
        ("nomic_bert", _) => {
            nomic_bert::NomicBertModel::load(vb, &t.config()?)?.forward(ids, None, Some(mask))?
        }
        ("qwen2", variant) => {
            let vb = vb.rename_f(|name| name.trim_start_matches("model.").to_owned());
            let mut model = qwen2::Model::new(&t.config()?, vb)?;
            match variant {
                "bidirectional" => model.forward_bidirectional(ids, mask)?,
                _ => model.forward(ids, 0, Some(mask))?,
            }
        }
        (module, _) => bail!("nothing here calls {module}"),
    })
}
