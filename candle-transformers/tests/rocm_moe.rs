//! A small random Qwen3-MoE through both fused layers, against the CPU's unfused one.

use anyhow::Result;
use candle::quantized::gguf_file::{self, Value};
use candle::quantized::{GgmlDType, QTensor};
use candle::{DType, Device, Tensor};
use candle_nn::{Activation, VarBuilder};
use candle_transformers::models::quantized_qwen3_moe::GGUFQWenMoE;
use candle_transformers::models::qwen3_moe::{Config, ModelForCausalLM};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::collections::HashMap;
use std::io::Cursor;

const WORDS: usize = 40;
const WIDTH: usize = 64;
const HEAD: usize = 16;
const EXPERT_WIDTH: usize = 256;
const EXPERTS: usize = 6;
const CONFIG: Config = Config {
    vocab_size: WORDS,
    hidden_size: WIDTH,
    intermediate_size: 0,
    num_hidden_layers: 2,
    num_attention_heads: WIDTH / HEAD,
    head_dim: HEAD,
    attention_bias: false,
    num_key_value_heads: 2,
    max_position_embeddings: 32,
    sliding_window: None,
    max_window_layers: 0,
    tie_word_embeddings: false,
    rope_theta: 10_000.,
    rms_norm_eps: 1e-6,
    use_sliding_window: false,
    hidden_act: Activation::Silu,
    decoder_sparse_step: 1,
    moe_intermediate_size: EXPERT_WIDTH,
    num_experts_per_tok: 2,
    num_experts: EXPERTS,
    norm_topk_prob: true,
};

/// The same weights for both models: quantized under GGUF's names, and dequantized.
struct Weights {
    rng: StdRng,
    quantized: Vec<(String, QTensor)>,
    floats: HashMap<String, Tensor>,
}

impl Weights {
    fn new() -> Result<Self> {
        let mut weights = Self {
            rng: StdRng::seed_from_u64(0),
            quantized: Vec::new(),
            floats: HashMap::new(),
        };
        // A word's first elements name its two experts so clearly that no rounding changes them.
        let vote = |i: usize| match (i % EXPERTS + i / EXPERTS) % EXPERTS {
            0 => 7f32,
            1 => 6.,
            _ => 0.,
        };
        let votes = Tensor::from_iter((0..WORDS * EXPERTS).map(vote), &Device::Cpu)?;
        let rest = weights.uniform(&[WORDS, WIDTH - EXPERTS], 2.)?;
        let table = Tensor::cat(&[votes.reshape((WORDS, EXPERTS))?, rest], 1)?;
        weights.add("token_embd", "model.embed_tokens", &table, GgmlDType::Q8_0)?;
        weights.add_norm("output_norm", "model.norm", WIDTH)?;
        let output = weights.matrices(&[WORDS, WIDTH])?;
        weights.add("output", "lm_head", &output, GgmlDType::Q8_0)?;
        for layer in 0..CONFIG.num_hidden_layers {
            weights.add_layer(&format!("blk.{layer}"), &format!("model.layers.{layer}"))?;
        }
        Ok(weights)
    }

    fn add_layer(&mut self, block: &str, layer: &str) -> Result<()> {
        let names =
            |gguf: &str, float: &str| (format!("{block}.{gguf}"), format!("{layer}.{float}"));
        for (gguf, float, size) in [
            ("attn_norm", "input_layernorm", WIDTH),
            ("ffn_norm", "post_attention_layernorm", WIDTH),
            ("attn_q_norm", "self_attn.q_norm", HEAD),
            ("attn_k_norm", "self_attn.k_norm", HEAD),
        ] {
            let (gguf, float) = names(gguf, float);
            self.add_norm(&gguf, &float, size)?;
        }
        let shared = CONFIG.num_key_value_heads * HEAD;
        for (gguf, float, rows) in [
            ("attn_q", "self_attn.q_proj", WIDTH),
            ("attn_k", "self_attn.k_proj", shared),
            ("attn_v", "self_attn.v_proj", shared),
            ("attn_output", "self_attn.o_proj", WIDTH),
        ] {
            let ((gguf, float), matrix) = (names(gguf, float), self.matrices(&[rows, WIDTH])?);
            self.add(&gguf, &float, &matrix, GgmlDType::Q5_1)?;
        }
        let (gguf, float) = names("ffn_gate_inp", "mlp.gate");
        let router = Tensor::eye(WIDTH, DType::F32, &Device::Cpu)?.narrow(0, 0, EXPERTS)?;
        self.add(&gguf, &float, &router.force_contiguous()?, GgmlDType::F32)?;
        for (part, rows, depth, dtype) in [
            ("gate", EXPERT_WIDTH, WIDTH, GgmlDType::Q4_0),
            ("up", EXPERT_WIDTH, WIDTH, GgmlDType::Q8_0),
            ("down", WIDTH, EXPERT_WIDTH, GgmlDType::Q3K),
        ] {
            let experts = self.matrices(&[EXPERTS, rows, depth])?;
            let experts = self.quantize(&format!("{block}.ffn_{part}_exps"), &experts, dtype)?;
            for expert in 0..EXPERTS {
                let name = format!("{layer}.mlp.experts.{expert}.{part}_proj.weight");
                self.floats.insert(name, experts.get(expert)?);
            }
        }
        Ok(())
    }

    fn uniform(&mut self, dims: &[usize], most: f32) -> Result<Tensor> {
        let values = (0..dims.iter().product()).map(|_| self.rng.random_range(-most..most));
        Ok(Tensor::from_vec(values.collect(), dims, &Device::Cpu)?)
    }

    /// They keep the variance of their input.
    fn matrices(&mut self, dims: &[usize]) -> Result<Tensor> {
        self.uniform(dims, (3. / dims[dims.len() - 1] as f32).sqrt())
    }

    fn add_norm(&mut self, gguf: &str, float: &str, size: usize) -> Result<()> {
        let gains = (self.uniform(&[size], 0.1)? + 1.)?;
        self.add(gguf, float, &gains, GgmlDType::F32)
    }

    fn add(&mut self, gguf: &str, float: &str, tensor: &Tensor, dtype: GgmlDType) -> Result<()> {
        let tensor = self.quantize(gguf, tensor, dtype)?;
        self.floats.insert(format!("{float}.weight"), tensor);
        Ok(())
    }

    fn quantize(&mut self, name: &str, tensor: &Tensor, dtype: GgmlDType) -> Result<Tensor> {
        let quantized = QTensor::quantize(tensor, dtype)?;
        let floats = quantized.dequantize(&Device::Cpu)?;
        self.quantized.push((format!("{name}.weight"), quantized));
        Ok(floats)
    }

    fn float_logits(&self, dtype: DType, device: &Device) -> Result<Tensor> {
        let weights = VarBuilder::from_tensors(self.floats.clone(), dtype, device);
        let mut model = ModelForCausalLM::new(&CONFIG, weights)?;
        logits(device, |ids, position| model.forward(ids, position))
    }

    fn gguf_logits(&self, dtype: DType, device: &Device) -> Result<Tensor> {
        let count = |count: usize| Value::U32(count as u32);
        let metadata = [
            ("general.architecture", Value::String("moe".into())),
            ("moe.attention.head_count", count(WIDTH / HEAD)),
            (
                "moe.attention.head_count_kv",
                count(CONFIG.num_key_value_heads),
            ),
            ("moe.attention.layer_norm_rms_epsilon", Value::F32(1e-6)),
            ("moe.embedding_length", count(WIDTH)),
            ("moe.context_length", count(CONFIG.max_position_embeddings)),
            ("moe.block_count", count(CONFIG.num_hidden_layers)),
            ("moe.expert_feed_forward_length", count(EXPERT_WIDTH)),
            ("moe.expert_count", count(EXPERTS)),
            ("moe.expert_used_count", count(CONFIG.num_experts_per_tok)),
        ];
        let metadata: Vec<_> = metadata.iter().map(|(key, value)| (*key, value)).collect();
        let tensors: Vec<_> = self.quantized.iter().map(|(n, t)| (&**n, t)).collect();
        let mut file = Cursor::new(Vec::new());
        gguf_file::write(&mut file, &metadata, &tensors)?;
        file.set_position(0);
        let content = gguf_file::Content::read(&mut file)?;
        let mut model = GGUFQWenMoE::from_gguf(content, &mut file, device, dtype)?;
        logits(device, |ids, position| model.forward(ids, position))
    }
}

/// After a prompt, and after each of three more tokens.
fn logits(
    device: &Device,
    mut forward: impl FnMut(&Tensor, usize) -> candle::Result<Tensor>,
) -> Result<Tensor> {
    let mut steps = Vec::new();
    for span in [0..20, 20..21, 21..22, 22..23] {
        let ids = span.clone().map(|i| (i * 7 % WORDS) as u32);
        let ids = Tensor::from_iter(ids, device)?.unsqueeze(0)?;
        steps.push(forward(&ids, span.start)?.flatten_all()?);
    }
    let all = Tensor::stack(&steps, 0)?.to_device(&Device::Cpu)?;
    Ok(all.to_dtype(DType::F32)?)
}

/// The worst step's error, relative to its logits, in the Euclidean norm.
fn distance(got: &Tensor, want: &Tensor) -> Result<f32> {
    let norms = |x: &Tensor| x.sqr()?.sum(1)?.sqrt();
    let relative: Vec<f32> = (norms(&(got - want)?)? / norms(want)?)?.to_vec1()?;
    assert!(relative.iter().all(|error| error.is_finite()));
    Ok(relative.into_iter().fold(0., f32::max))
}

/// Some tens of roundings to eight bits, each of about 0.3%, that add up as noise does.
const EIGHT_BITS: f32 = 0.025;

#[test]
fn float_experts() -> Result<()> {
    let weights = Weights::new()?;
    let want = weights.float_logits(DType::F32, &Device::Cpu)?;
    let mut ops = HashMap::new();
    for (dtype, allowed) in [
        (DType::F64, 1e-5),
        (DType::F32, 1e-5),
        (DType::F16, EIGHT_BITS / 8.),
        (DType::BF16, EIGHT_BITS),
    ] {
        let device = Device::new_rocm(0)?;
        let error = distance(&weights.float_logits(dtype, &device)?, &want)?;
        println!("{dtype:?}: {error:.1e}");
        assert!(error <= allowed, "{dtype:?}: {error}");
        ops.insert(dtype, device.as_rocm_device()?.counters().ops);
    }
    // Only f64 takes the unfused layer, with its ops for each expert.
    assert!(ops[&DType::BF16] < ops[&DType::F64], "{ops:?}");
    Ok(())
}

#[test]
fn quantized_experts() -> Result<()> {
    let mut weights = Weights::new()?;
    let want = weights.float_logits(DType::F32, &Device::Cpu)?;
    for dtype in [DType::F32, DType::F16] {
        let error = distance(&weights.gguf_logits(dtype, &Device::new_rocm(0)?)?, &want)?;
        println!("{dtype:?}: {error:.1e}");
        assert!(error <= EIGHT_BITS, "{dtype:?}: {error}");
    }
    // The bound is tight enough to show one wrong matrix of one expert.
    let name = |expert: usize| format!("model.layers.1.mlp.experts.{expert}.up_proj.weight");
    let other = weights.floats[&name(1)].clone();
    weights.floats.insert(name(0), other);
    let wrong = weights.float_logits(DType::F32, &Device::Cpu)?;
    assert!(distance(&wrong, &want)? > 4. * EIGHT_BITS);
    Ok(())
}
