//! `with_candle_mi MODEL TEXT` prints the next token's logits. candle-mi picks the device itself,
//! with `cuda_if_available`.

use candle_mi::{HookSpec, MIModel};

fn main() -> anyhow::Result<()> {
    let arguments = clients::arguments();
    let model = MIModel::from_pretrained(&arguments[0])?;
    let pass = model.forward_text(&arguments[1], &HookSpec::new())?;
    let logits = pass.output().get(0)?.get(pass.seq_len() - 1)?;
    clients::report(model.device(), logits.to_vec1::<f32>()?)
}
