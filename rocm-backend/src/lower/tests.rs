//! Selection and lowering with no GPU: launches go to a stream that only checks and lists them.

use super::attention::{self, AttentionProblem};
use super::launcher::{Grid, Memory, Op, Stream, View};
use super::matmul::{self, MatmulProblem};
use super::step::{BoundStep, Step};
use crate::arch::{AttentionAlgo, ConvAlgo, MatmulAlgo, Target};
use crate::error::Result;
use crate::hip::{ConvProblem, Gemm};
use crate::ir::testing::seeded;
use crate::ir::{verify, Attention, AttentionInputs, Conv, DType, Kind, QuantType};
use candle_kernels::hip::args::Address;
use candle_kernels::hip::Instance;
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Default)]
struct Listing {
    has_blas: bool,
    /// The kernel file of each launch.
    launches: Vec<&'static str>,
    scratch: Vec<usize>,
    peak_scratch: usize,
}

impl Stream for Listing {
    unsafe fn launch(
        &mut self,
        kernel: Instance,
        grid: Grid,
        _: *const std::ffi::c_void,
    ) -> Result<()> {
        assert!(grid.blocks > 0 && grid.blocks.checked_mul(grid.block_size).is_some());
        assert!(grid.block_size <= kernel.family.max_threads && grid.shared_bytes <= 48 << 10);
        self.launches.push(kernel.family.module);
        Ok(())
    }

    unsafe fn launch_generated(
        &mut self,
        _: usize,
        _: Grid,
        _: &[*const std::ffi::c_void],
    ) -> Result<()> {
        unreachable!("a step by itself has no generated kernel")
    }

    fn has_blas(&mut self) -> bool {
        self.has_blas
    }

    unsafe fn gemm(&mut self, _: &Gemm) -> Result<bool> {
        assert!(self.has_blas);
        self.launches.push("rocBLAS");
        Ok(true)
    }

    fn has_miopen(&mut self) -> bool {
        self.has_blas
    }

    unsafe fn convolve(&mut self, _: &ConvProblem, _: [Address; 3]) -> Result<bool> {
        self.launches.push("MIOpen");
        Ok(true)
    }

    fn push_scratch(&mut self, bytes: usize) -> Result<Address> {
        self.scratch.push(bytes);
        self.peak_scratch = self.peak_scratch.max(self.scratch.iter().sum());
        Ok(Address(256))
    }

    fn scratch_depth(&self) -> usize {
        self.scratch.len()
    }

    fn truncate_scratch(&mut self, depth: usize) {
        self.scratch.truncate(depth);
    }

    fn fault_cell(&mut self) -> Address {
        Address(256)
    }
}

fn tensor(dtype: DType, dims: &[usize]) -> View {
    let memory = Memory {
        bytes: dims.iter().product::<usize>() * dtype.size(),
        address: Address(256),
        ..Memory::default()
    };
    View::contiguous(memory, dtype, 0, dims)
}

fn op(kind: Kind, inputs: Vec<View>, output: View) -> Op {
    verify("test", &kind, &inputs, &output).unwrap();
    Op {
        name: "test",
        kind,
        inputs,
        output,
        is_update: false,
    }
}

fn lower(op: &Op, target: &Target, has_blas: bool) -> Listing {
    let mut listing = Listing {
        has_blas,
        ..Listing::default()
    };
    let mut step = BoundStep::new(Step::single(op.clone()), target);
    step.lower(target, &mut listing).unwrap();
    assert!(listing.scratch.is_empty());
    listing
}

fn linear([m, n, k]: [usize; 3], dtype: DType, quant: Option<QuantType>) -> Op {
    let weights = match quant {
        Some(quant) => tensor(DType::U8, &[n, quant.bytes_of(k).unwrap()]),
        None => tensor(dtype, &[n, k]),
    };
    op(
        Kind::QMatmul(quant),
        vec![tensor(dtype, &[m, k]), weights],
        tensor(dtype, &[m, n]),
    )
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![1usize..10, 1usize..300, 1usize..20_000]
}

fn float() -> impl Strategy<Value = DType> {
    select(vec![DType::F16, DType::BF16, DType::F32])
}

fn quant() -> impl Strategy<Value = Option<QuantType>> {
    select(vec![
        None,
        Some(QuantType::Q4_0),
        Some(QuantType::Q8_0),
        Some(QuantType::Q6K),
    ])
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_matmul_gets_an_algorithm_that_supports_it(
        (m, n, k) in (size(), size(), size()),
        (dtype, quant, experts) in (float(), quant(), prop::option::of(1usize..200)),
        (is_linear, has_neighbours, has_blas) in any::<(bool, bool, bool)>(),
        mut target in select(Target::samples()),
        forced in prop::option::of(select(&MatmulAlgo::ALL[..])),
    ) {
        let problem = MatmulProblem {
            quant,
            experts,
            pitch: is_linear.then_some(k),
            has_neighbours,
            ..MatmulProblem::plain([m, n, k], dtype)
        };
        target.tuning.forced.matmul = forced;
        let can = |algo| matmul::supports(algo, &problem, &target.arch) && (has_blas || algo != MatmulAlgo::Blas);
        let algo = matmul::select(&problem, &target, has_blas);
        prop_assert!(can(algo), "{:?}", algo);
        prop_assert_eq!(forced.filter(|&forced| can(forced)).unwrap_or(algo), algo);
    }

    #[test]
    fn a_forced_matmul_launches_its_own_kernel(
        (m, n, blocks) in (size(), size(), 1usize..60),
        (dtype, quant, has_blas) in (float(), quant(), any::<bool>()),
        mut target in select(Target::samples()),
        algo in select(&MatmulAlgo::ALL[..]),
    ) {
        target.tuning.forced.matmul = Some(algo);
        let op = linear([m, n, 256 * blocks], dtype, quant);
        let launches = lower(&op, &target, has_blas).launches;
        let kernels: &[&str] = match algo {
            MatmulAlgo::Gemv => &["gemv"],
            MatmulAlgo::GemvRows => &["gemv_rows"],
            MatmulAlgo::GemvExperts => &["gemv_experts"],
            MatmulAlgo::GemvFused => &["gemv_fused"],
            MatmulAlgo::GemmSmall => &["gemm_small", "qgemm_small"],
            MatmulAlgo::Gemm => &["gemm"],
            MatmulAlgo::Blas => &[if has_blas { "rocBLAS" } else { launches[0] }],
            MatmulAlgo::QGemv => &["qgemv"],
            MatmulAlgo::QGemm => &["qgemm"],
            MatmulAlgo::QGemmInt8 => &["qgemm_int8"],
            MatmulAlgo::DequantGemm => &["dequantize"],
        };
        if matmul::supports(algo, &MatmulProblem::linear(&op).unwrap(), &target.arch) {
            prop_assert!(launches.iter().any(|kernel| kernels.contains(kernel)), "{:?}", launches);
        }
    }

    #[test]
    fn attention_gets_an_algorithm_that_supports_it_and_launches_it(
        (batch, key_heads, group) in (1usize..5, 1usize..9, 1usize..9),
        (queries, keys, head_dim) in (prop_oneof![Just(1), size()], size(), (1usize..=64).prop_map(|n| 8 * n)),
        (dtype, window) in (float(), prop::option::of(size())),
        mut target in select(Target::samples()),
        forced in prop::option::of(select(&AttentionAlgo::ALL[..])),
    ) {
        let q = tensor(dtype, &[batch, key_heads * group, queries, head_dim]);
        let k = tensor(dtype, &[batch, key_heads, keys, head_dim]);
        let (inputs, has) = AttentionInputs::plain(q.clone(), k.clone(), k).into_list();
        let settings = Attention {
            window: [window, None],
            ..Attention::plain(1f32.into())
        };
        let op = op(Kind::Attention(settings, has), inputs, q);
        target.tuning.forced.attention = forced;
        let problem = AttentionProblem::of(&op).unwrap();
        let algo = attention::select(&problem, &target);
        prop_assert!(attention::supports(algo, &problem));
        prop_assert_eq!(forced.filter(|&forced| attention::supports(forced, &problem)).unwrap_or(algo), algo);
        let kernel = ["attn_decode", "attn_split_kv", "attn_prefill"][algo as usize];
        prop_assert_eq!(lower(&op, &target, false).launches[0], kernel);
    }

    #[test]
    fn a_convolution_keeps_to_its_scratch_memory_and_a_forced_one_launches_its_own_kernel(
        (batch, inputs, outputs, side) in (1usize..5, 1usize..700, 1usize..700, 3usize..300),
        (transposed, is_depthwise) in any::<(bool, bool)>(),
        mut target in select(Target::samples()),
        forced in prop::option::of(select(&ConvAlgo::ALL[..])),
    ) {
        let (groups, outputs) = if is_depthwise { (inputs, inputs) } else { (1, outputs) };
        let conv = Conv { stride: [1; 2], padding: [1; 2], dilation: [1; 2], groups, transposed };
        let image = |channels| tensor(DType::F16, &[batch, channels, side, side]);
        let channels = if transposed { [inputs, outputs] } else { [outputs, inputs] };
        let weights = tensor(DType::F16, &[channels[0], channels[1] / groups, 3, 3]);
        let op = op(Kind::Conv(conv), vec![image(inputs), weights], image(outputs));
        target.tuning.forced.conv = forced;
        let listing = lower(&op, &target, true);
        prop_assert!(listing.peak_scratch <= target.tuning.general.scratch_bytes);
        prop_assert_eq!(listing.launches.contains(&"MIOpen"), forced == Some(ConvAlgo::Miopen));
        if groups == 1 {
            prop_assert_eq!(listing.launches == ["conv"], forced == Some(ConvAlgo::Direct));
        }
        let wanted: &[&str] = match forced {
            // It loads pairs of pixels.
            Some(ConvAlgo::Halo) if side % 2 == 0 => &["conv_weights", "conv_halo"],
            Some(ConvAlgo::Gather) => &["conv_weights", "conv_gather"],
            Some(ConvAlgo::Depthwise) if groups == inputs && !transposed => &["depthwise"],
            Some(ConvAlgo::Direct) => &["conv"],
            Some(ConvAlgo::Miopen) => &["MIOpen"],
            _ => return Ok(()),
        };
        prop_assert_eq!(listing.launches, wanted);
    }
}

#[test]
fn a_prompt_takes_rocblas_only_where_that_outruns_our_kernel() {
    let prompt = linear([1024, 4096, 4096], DType::F32, Some(QuantType::Q4_0));
    for target in Target::samples() {
        let outruns = target.arch.has_matrix_cores && !target.arch.is_radeon;
        for has_blas in [false, true] {
            let launches = lower(&prompt, &target, has_blas).launches;
            assert_eq!(launches.contains(&"rocBLAS"), outruns && has_blas);
            let tiles = match target.arch.has_matrix_cores {
                true => "qgemm",
                false => "qgemm_int8",
            };
            assert_eq!(launches.contains(&tiles), !(outruns && has_blas));
        }
    }
}
