//! Audio codecs.

use super::calls::{one, Outputs};
use crate::Trial;
use anyhow::Result;
use candle_core::Module;
use candle_transformers::models::*;

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let (latent, sound) = match &*t.case.facts.module {
        "encodec" => {
            let config = encodec::Config {
                hidden_size: 16,
                num_filters: 8,
                upsampling_ratios: vec![5, 2],
                codebook_size: 32,
                target_bandwidths: vec![48.],
                last_kernel_size: 5,
                ..Default::default()
            };
            let encoder = encodec::Encoder::new(&config, t.weights()?.pp("encoder"))?;
            let model = encodec::Model::new(&config, t.weights()?)?;
            (
                encoder.forward(&t.floats("sound")?)?,
                model.decode(&t.ids("codes")?)?,
            )
        }
        "mimi" => {
            let mut config = mimi::Config::v0_1(Some(2));
            (
                config.seanet.dimension,
                config.seanet.n_filters,
                config.seanet.ratios,
            ) = (32, 8, vec![3, 2]);
            (
                config.quantizer_dim,
                config.quantizer_bins,
                config.sample_rate,
            ) = (16, 32, 150.);
            let layers = &mut config.transformer;
            (layers.d_model, layers.dim_feedforward, layers.context) = (32, 64, 7);
            (layers.num_heads, layers.num_layers) = (2, 2);
            let mut model = mimi::Model::new(config, t.weights()?)?;
            (
                model.encode_pre_quantize(&t.floats("sound")?)?,
                model.decode(&t.ids("codes")?)?,
            )
        }
        "dac" => {
            let decoder = dac::Decoder::new(16, 32, &[4, 2], 1, t.weights()?)?;
            return one("sound", decoder.forward(&t.floats("latent")?)?);
        }
        _ => return Ok(None),
    };
    Ok(Some(
        [("latent".into(), latent), ("sound".into(), sound)].into(),
    ))
}
