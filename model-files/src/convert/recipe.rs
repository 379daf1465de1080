//! Which type each matrix gets.

use candle_core::quantized::GgmlDType::{self, *};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipe {
    usual: GgmlDType,
    mix: Option<Mix>,
}

/// llama.cpp's mixes give more bits to the matrices whose errors matter most.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mix {
    Small,
    Medium,
}

/// Each with its number in `general.file_type`.
const NAMED: [(&str, GgmlDType, Option<Mix>, u32); 17] = [
    ("q4_k_m", Q4K, Some(Mix::Medium), 15),
    ("q4_k_s", Q4K, Some(Mix::Small), 14),
    ("q5_k_m", Q5K, Some(Mix::Medium), 17),
    ("q5_k_s", Q5K, Some(Mix::Small), 16),
    ("q2_k", Q2K, None, 10),
    ("q3_k", Q3K, None, 11),
    ("q4_k", Q4K, None, 14),
    ("q5_k", Q5K, None, 16),
    ("q6_k", Q6K, None, 18),
    ("q4_0", Q4_0, None, 2),
    ("q4_1", Q4_1, None, 3),
    ("q5_0", Q5_0, None, 8),
    ("q5_1", Q5_1, None, 9),
    ("q8_0", Q8_0, None, 7),
    ("bf16", BF16, None, 32),
    ("f16", F16, None, 1),
    ("f32", F32, None, 0),
];

impl From<GgmlDType> for Recipe {
    fn from(usual: GgmlDType) -> Self {
        Self { usual, mix: None }
    }
}

impl FromStr for Recipe {
    type Err = String;

    /// In either case, with or without the underscores.
    fn from_str(name: &str) -> Result<Self, String> {
        let plain = |name: &str| name.replace('_', "").to_lowercase();
        let found = NAMED.iter().find(|known| plain(known.0) == plain(name));
        let recipe = found.map(|&(_, usual, mix, _)| Self { usual, mix });
        recipe.ok_or_else(|| format!("the types are {}", NAMED.map(|known| known.0).join(", ")))
    }
}

impl Recipe {
    pub fn file_type(self) -> Option<u32> {
        let found = NAMED
            .iter()
            .find(|known| (known.1, known.2) == (self.usual, self.mix));
        found.map(|known| known.3)
    }

    /// `role` is a name such as `attn_v`, and `output` for embeddings that give the logits too.
    pub fn matrix(self, role: &str, layer: usize, layers: usize, width: usize) -> GgmlDType {
        let is_value = matches!(role, "attn_v" | "attn_qkv");
        let is_down = role.starts_with("ffn_down");
        // The first eighth of the layers, the last, and every third between them.
        let is_chosen =
            layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
        let is_early = (is_value && layer < 4) || (is_down && layer < layers / 8);
        let wanted = match self.mix {
            _ if role == "ffn_gate_inp" => F32,
            Some(_) if role == "output" => Q6K,
            Some(Mix::Medium) if (is_value || is_down) && is_chosen => Q6K,
            Some(Mix::Small) if is_early => Q5K,
            _ => self.usual,
        };
        // A k-quant's blocks have 256 weights. Its stand-in has blocks of 32, and loses no more.
        let stand_in = match wanted {
            Q2K | Q3K => Q4_0,
            Q4K => Q5_0,
            Q5K => Q5_1,
            _ => Q8_0,
        };
        let fits = |dtype: &GgmlDType| width.is_multiple_of(dtype.block_size());
        [wanted, stand_in].into_iter().find(fits).unwrap_or(F16)
    }
}
