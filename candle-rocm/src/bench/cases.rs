//! What is timed. The JSON report carries these descriptions, and the PyTorch script runs them.

use candle_core::quantized::GgmlDType;
use candle_core::DType;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Add,
    /// Adds one row to every row.
    BroadcastAdd,
    Affine,
    Gelu,
    Silu,
    CastToBf16,
    Where,
    /// Swaps the last two dimensions, and makes the result contiguous.
    Transpose,
    /// Swaps dimensions 1 and 2, as attention does with heads and positions.
    SwapHeads,
    /// Joins two tensors along dimension 1.
    Cat,
    SumRows,
    SumCols,
    SumAll,
    Argmax,
    Softmax,
    RmsNorm,
    LayerNorm,
    /// Takes as many random rows as there are.
    IndexSelect,
    IndexAdd,
    Argsort,
    /// 3×3, padded by one, with as many filters as channels. So are the next two.
    Conv2d,
    Conv2dDepthwise,
    /// Stride two, doubling the image.
    ConvTranspose2d,
    /// The shape is (m, k, n).
    Matmul,
    /// A matmul by transposed weights, as in a model's layers.
    Linear,
    /// `Linear` by quantized weights.
    Qmatmul,
    /// The shape is (batch, heads, key heads, queries, keys, head size).
    Attention,
    CausalAttention,
    /// One pass of `quantized_llama`. The shape is a `Decoder`, as for the next three.
    LlamaPrompt,
    /// Greedy tokens from an empty context, each read back.
    LlamaGenerate,
    FloatLlamaGenerate,
    Qwen3Generate,
    /// The shape is (batch, tokens, layers, width, vocabulary).
    Bert,
    /// The shape is (batch, latent side, channels, levels, text tokens).
    Unet,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    /// The cases that have speed targets.
    Standard,
    /// Sizes that defeat alignment or an even split.
    Odd,
    /// Too little work to fill a GPU.
    Small,
    /// The matmuls of token generation.
    FewRows,
    Quantized,
    Attention,
    Models,
}

#[derive(Serialize)]
pub struct Case {
    pub name: String,
    pub group: Group,
    pub op: Op,
    #[serde(serialize_with = "dtype_name")]
    pub dtype: DType,
    pub shape: Vec<usize>,
    #[serde(skip)]
    pub weights: GgmlDType,
}

fn dtype_name<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(dtype.as_str())
}

impl Case {
    /// A model's weights are not in the cache when their turn comes, so copies take turns.
    pub fn weight_copies(&self) -> usize {
        match (self.op, self.group) {
            (Op::Qmatmul, _) => 8,
            (_, Group::FewRows) => 4,
            _ => 1,
        }
    }

    /// The tiny cases time a stream of small ops. Elsewhere, steps that shared a launch could also
    /// share the reading of their input.
    pub fn has_steps_apart(&self) -> bool {
        !self.name.ends_with("_tiny")
    }

    pub fn tokens(&self) -> Option<usize> {
        use Op::*;
        matches!(
            self.op,
            LlamaPrompt | LlamaGenerate | FloatLlamaGenerate | Qwen3Generate
        )
        .then(|| self.shape[0])
    }

    /// Each input read once and the output written once, where memory sets the pace.
    pub fn least_bytes(&self) -> Option<usize> {
        use Op::*;
        let size = self.dtype.size_in_bytes();
        let count = self
            .shape
            .iter()
            .fold(1usize, |count, &size| count.saturating_mul(size));
        let bytes = match self.op {
            SumRows | SumCols | SumAll | Argmax => count * size,
            BroadcastAdd | Affine | Gelu | Silu | Transpose | SwapHeads | Softmax | RmsNorm
            | LayerNorm | IndexSelect => 2 * count * size,
            Add => 3 * count * size,
            Cat => 4 * count * size,
            CastToBf16 => count * (size + 2),
            Where => count * (3 * size + 1),
            Matmul | Linear if matches!(self.group, Group::FewRows) => count / self.shape[0] * size,
            Qmatmul if self.shape[0] <= 8 => {
                count / self.shape[0] / self.weights.block_size() * self.weights.type_size()
            }
            Attention | CausalAttention => match self.shape[..] {
                [batch, heads, key_heads, 1, keys, width] => {
                    2 * batch * (heads + key_heads * keys) * width * size
                }
                _ => return None,
            },
            _ => return None,
        };
        (bytes * self.weight_copies() >= LEAST_BYTES_WITH_A_LIMIT).then_some(bytes)
    }
}

/// Smaller work stays in the cache, or is over before the launch is.
const LEAST_BYTES_WITH_A_LIMIT: usize = 64 << 20;
