//! Candle's spelling of each op in `reference/ops.py`.

use candle_core::{bail, Module, ModuleT, Result, Tensor, Var, D};
use candle_nn::{loss, ops, rotary_emb, Activation, Optimizer, VarBuilder, RNN};
use serde_json::Value;

const EPSILON: f64 = 1e-5;

/// The methods of `Tensor` that are called by their own names, with the same arguments.
macro_rules! method {
    ($op:expr, $x:expr, $arguments:tt, $($name:ident)*) => {
        match $op {
            $(stringify!($name) => return $x.$name $arguments,)*
            _ => {}
        }
    };
}

pub fn call(op: &str, x: &[Tensor], args: &Value) -> Result<Tensor> {
    let op = op.split(' ').next().unwrap_or(op);
    let real = |key: &str| args[key].as_f64().unwrap_or(f64::NAN);
    let size = |key: &str| real(key) as usize;
    let side = |key: &str, axis: usize| args[key][axis].as_u64().unwrap_or(0) as usize;
    let (dim, window) = (
        size("dim"),
        (side("kernel_size", 0), side("kernel_size", 1)),
    );
    let (padding, stride, dilation) = (size("padding"), size("stride"), size("dilation"));
    let (groups, extra) = (size("groups"), size("output_padding"));
    let (height, width) = (side("size", 0), side("size", 1));

    method!(op, x[0], (), abs ceil cos erf exp floor gelu gelu_erf log neg recip relu sign silu sin sqr sqrt tanh mean_all max_all norm);
    method!(op, x[0], (&x[1]), add sub mul div maximum minimum pow eq ne lt le gt ge);
    method!(op, x[0], (&x[1]), dot broadcast_mul broadcast_matmul);
    method!(op, x[0], (dim), sum mean var max min argmax argmin cumsum log_sum_exp);
    method!(op, x[0], (&x[1], dim), gather index_select);
    method!(op, x[0], (&x[1], &x[2], dim), scatter scatter_add);
    method!(op, x[0], (&x[1], padding, stride, dilation, groups), conv1d conv2d);
    method!(op, x[0], (window), max_pool2d avg_pool2d);
    method!(op, x[0], (real("a")), elu powf);
    method!(op, x[0], (real("a"), real("b")), affine clamp);
    match op {
        "sigmoid" => ops::sigmoid(&x[0]),
        "hardsigmoid" => ops::hard_sigmoid(&x[0]),
        "hardswish" => Activation::HardSwish.forward(&x[0]),
        "relu6" => Activation::Relu6.forward(&x[0]),
        "mish" => ops::mish(&x[0]),
        "selu" => ops::selu(&x[0], 1.5, 1.25),
        "leaky_relu" => ops::leaky_relu(&x[0], real("a")),
        "prelu" => candle_nn::PReLU::new(x[1].clone(), false).forward(&x[0]),
        "swiglu" => ops::swiglu(&x[0]),
        "scalar_div" => real("a") / &x[0],
        "where" => x[0].where_cond(&x[1], &x[2]),
        "softmax" => ops::softmax(&x[0], dim),
        "log_softmax" => ops::log_softmax(&x[0], dim),
        "softmax_last_dim" => ops::softmax_last_dim(&x[0]),
        "sort" => Ok(x[0].contiguous()?.sort_last_dim(true)?.0),
        "index_add" => x[0].index_add(&x[1], &x[2], 1),
        "cat" => Tensor::cat(&[&x[0], &x[1], &x[0]], D::Minus1),
        "stack" => Tensor::stack(x, 1),
        "narrow" => x[0].narrow(dim, 1, 1),
        "roll" => x[0].roll(-7, dim),
        "flip" => x[0].flip(&[dim, (dim + 1) % 3]),
        "unfold" => x[0].unfold(dim, 2, 1 + dim),
        "permute" => x[0].permute((1, 2, 0))?.flatten_from(dim),
        "repeat" => x[0].repeat((2, 1, 1, 2)),
        "pad_with_same" => x[0].pad_with_same(2, 2, 1),
        "slice_scatter" => x[0].slice_scatter(&x[1], 1, 1),
        "meshgrid" => Tensor::stack(&Tensor::meshgrid(x, true)?, 0),
        "linear" => candle_nn::Linear::new(x[1].clone(), Some(x[2].clone())).forward(&x[0]),
        "conv_transpose1d" => {
            x[0].conv_transpose1d(&x[1], padding, extra, stride, dilation, groups)
        }
        "conv_transpose2d" => x[0].conv_transpose2d(&x[1], padding, extra, stride, dilation),
        "upsample_nearest1d" => x[0].upsample_nearest1d(height),
        "upsample_nearest2d" => x[0].upsample_nearest2d(height, width),
        "bilinear" | "bilinear_corners" => {
            x[0].upsample_bilinear2d(height, width, op != "bilinear")
        }
        "pixel_shuffle" => ops::pixel_shuffle(&x[0], 2),
        "pixel_unshuffle" => ops::pixel_unshuffle(&x[0], 2),
        "rope" if args["neighbours"] == true => rotary_emb::rope_i(
            &x[0].contiguous()?,
            &x[1].contiguous()?,
            &x[2].contiguous()?,
        ),
        "rope" => rotary_emb::rope(
            &x[0].contiguous()?,
            &x[1].contiguous()?,
            &x[2].contiguous()?,
        ),
        "nll" => loss::nll(&x[0], &x[1]),
        "cross_entropy" => loss::cross_entropy(&x[0], &x[1]),
        "mse" => loss::mse(&x[0], &x[1]),
        "huber" => loss::huber(&x[0], &x[1], real("delta")),
        "bce" => loss::binary_cross_entropy_with_logit(&x[0], &(&x[1] / 4.)?),
        "sgd" => optimized::<candle_nn::SGD>(x, 0.1),
        "adamw" => {
            let settings = candle_nn::ParamsAdamW {
                lr: 0.1,
                weight_decay: 0.2,
                ..Default::default()
            };
            optimized::<candle_nn::AdamW>(x, settings)
        }
        _ => layer(op, x),
    }
}

fn layer(op: &str, x: &[Tensor]) -> Result<Tensor> {
    let own = |index: usize| x[index].clone();
    // The fused norms take an f32 epsilon, so PyTorch is given the same.
    let epsilon = EPSILON as f32;
    match op {
        "layer_norm" => ops::layer_norm(&x[0], &x[1], &x[2], epsilon),
        "layer_norm_slow" => ops::layer_norm_slow(&x[0], &x[1], &x[2], epsilon),
        "rms_norm" => ops::rms_norm(&x[0], &x[1], epsilon),
        "rms_norm_slow" => ops::rms_norm_slow(&x[0], &x[1], epsilon),
        "group_norm" => candle_nn::GroupNorm::new(own(1), own(2), 4, 2, EPSILON)?.forward(&x[0]),
        "batch_norm" => candle_nn::BatchNorm::new(4, own(3), own(4), own(1), own(2), EPSILON)?
            .forward_t(&x[0], false),
        "batch_norm_train" => {
            let (mean, variance) = (x[1].zeros_like()?, x[1].ones_like()?);
            candle_nn::BatchNorm::new(4, mean, variance, own(1), own(2), EPSILON)?
                .forward_train(&x[0])
        }
        "lstm" | "gru" => {
            let names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"];
            let small = |(name, weight): (&&str, &Tensor)| Ok((name.to_string(), (weight / 4.)?));
            let weights = names
                .iter()
                .zip(&x[1..])
                .map(small)
                .collect::<Result<_>>()?;
            let weights = VarBuilder::from_tensors(weights, x[0].dtype(), x[0].device());
            match op {
                "lstm" => states(candle_nn::lstm(2, 3, Default::default(), weights)?, &x[0]),
                _ => states(candle_nn::gru(2, 3, Default::default(), weights)?, &x[0]),
            }
        }
        _ => bail!("nothing here calls {op}"),
    }
}

fn states(layer: impl RNN, x: &Tensor) -> Result<Tensor> {
    layer
        .states_to_tensor(&layer.seq(x)?)?
        .reshape((x.dim(0)?, x.dim(1)?, ()))
}

/// Five steps from the first operand toward the second.
fn optimized<T: Optimizer>(x: &[Tensor], settings: T::Config) -> Result<Tensor> {
    let variable = Var::from_tensor(&x[0])?;
    let mut optimizer = T::new(vec![variable.clone()], settings)?;
    for _ in 0..5 {
        let distance = (variable.sub(&x[1])? - 0.125)?;
        optimizer.backward_step(&distance.sqr()?.sum_all()?)?;
    }
    Ok(variable.as_detached_tensor())
}
