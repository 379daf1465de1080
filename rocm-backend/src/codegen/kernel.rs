//! Whole kernels: programs side by side, and linear layers with a prologue and tails.

use super::arguments::Arguments;
use super::emit::{Emitter, Setting};
use super::program::Program;
use crate::arch::{MatmulAlgo, Target};
use crate::ir::{Size, Storage, View};
use crate::lower::{staged_bytes, LinearChoice, LinearKernel, MAX_STAGED_BYTES};
use candle_kernels::hip::args::{LinearArgs, BLOCK};
use candle_kernels::hip::libraries;
use candle_kernels::hip::table::Quantize;
use std::fmt::Write;
use std::sync::Arc;

/// HIP takes 4 KiB, with the first block and its own hidden arguments.
const MAX_ARGUMENT_BYTES: usize = 3800;

/// A kernel's text. It is called `generated`, and takes the first block, its arguments, and the
/// `LinearArgs` of each launch that it works for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    library: Library,
    pub text: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Library {
    Rows,
    Activations,
    Linears,
}

impl Source {
    pub fn with_library(&self) -> String {
        let library = match self.library {
            Library::Rows => libraries::ROWS,
            Library::Activations => libraries::ACTIVATIONS,
            Library::Linears => libraries::LINEARS,
        };
        format!(
            "{library}#line 1 \"generated\"\nnamespace candle {{\n{}}}\n",
            self.text
        )
    }

    /// For the trace.
    pub fn name(&self) -> &'static str {
        match self.library {
            Library::Rows => "generated",
            Library::Activations => "generated_quantize",
            Library::Linears => "generated_linears",
        }
    }
}

pub struct Kernel<B: Storage> {
    pub source: Source,
    pub(super) arguments: Arguments<B>,
    /// Zero if they are those of its linear layers.
    pub(super) blocks: B::Size,
    pub(super) shared_bytes: B::Size,
}

/// Whether anything outside the kernel can see a buffer.
type IsStored<'a, B> = &'a dyn Fn(B) -> bool;

impl<N: Size, B: Storage<Size = N>> Kernel<B> {
    fn new(
        library: Library,
        (arguments, linears): (Arguments<B>, usize),
        body: &str,
        [blocks, shared_bytes]: [N; 2],
    ) -> Option<Self> {
        let bytes = arguments.bytes() + linears * size_of::<LinearArgs>();
        let more =
            String::from_iter((0..linears).map(|at| format!(", ARGUMENT LinearArgs linear{at}")));
        let text = format!(
            "{}KERNEL({BLOCK}) generated(u64 first_block, ARGUMENT Arguments args{more}) {{\n\
             u32 block = first_block + block_index();\n{body}}}\n",
            arguments.declaration()
        );
        (bytes <= MAX_ARGUMENT_BYTES).then(|| Self {
            source: Source {
                library,
                text: text.into(),
            },
            arguments,
            blocks,
            shared_bytes,
        })
    }

    /// Programs that do not depend on each other, each with blocks of its own.
    pub fn of_programs(
        programs: &[Program<B>],
        is_stored: IsStored<B>,
        target: &Target,
    ) -> Option<Self> {
        let (mut arguments, mut body) = (Arguments::default(), String::new());
        let (mut blocks, mut shared_bytes) = (N::ZERO, N::ZERO);
        for program in programs {
            let own = program.blocks(target);
            (blocks, shared_bytes) = (blocks + own, shared_bytes.max(program.shared_bytes()));
            let own = arguments.number(own);
            let text = Emitter::run((program, Setting::Alone), is_stored, &mut arguments, target);
            let (head, rest) = (text.head, text.body);
            let _ = writeln!(
                body,
                "if (block < {own}) {{\n{head}{rest}return;\n}}\nblock -= {own};"
            );
        }
        Self::new(Library::Rows, (arguments, 0), &body, [blocks, shared_bytes])
    }

    /// A program that also leaves `input`, which it makes, in the form that linear layers take.
    pub fn quantizing(
        (program, input): (&Program<B>, &View<B>),
        form: Quantize,
        is_stored: IsStored<B>,
        target: &Target,
    ) -> Option<Self> {
        let (at, mut arguments) = (maker_of(program, input)?, Arguments::default());
        let mut text = Emitter::run((program, Setting::Alone), is_stored, &mut arguments, target);
        let row = text.row(false, program.nodes[at].columns);
        let body = format!(
            "{}{}quantize_row<Quantize::{form:?}>(linear0, row, {row}, v{at}, is_real);\n",
            text.head, text.body
        );
        let grid = [program.blocks(target), program.shared_bytes()];
        Self::new(Library::Activations, (arguments, 1), &body, grid)
    }

    /// All the launches of a step of linear layers as one. A `prologue` makes their input, which
    /// is given with it. Each of `tails` goes on from the output with its number and its buffer.
    pub fn of_linears(
        launches: &[LinearChoice<N>],
        prologue: Option<(&Program<B>, &View<B>)>,
        tails: &[(usize, B, &Program<B>)],
        is_stored: IsStored<B>,
        target: &Target,
    ) -> Option<Self> {
        // Otherwise each would have shared memory of its own.
        let form = |launch: &LinearChoice<N>| (launch.kernel.algo, launch.kernel.quant.is_some());
        (launches
            .windows(2)
            .all(|pair| form(&pair[0]) == form(&pair[1])))
        .then_some(())?;
        let (mut arguments, mut body) = (Arguments::default(), String::new());
        let staging = launches.iter().filter(|launch| launch.kernel.stages());
        let mut shared_bytes = staging.fold(N::ZERO, |most, launch| {
            most.max(staged_bytes(&launch.problem))
        });
        if let Some((program, input)) = prologue {
            let (at, start) = (maker_of(program, input)?, shared_bytes.div_ceil(16) * 16);
            shared_bytes = start + program.shared_bytes();
            let stages = launches.iter().all(|launch| launch.kernel.stages());
            (stages && shared_bytes <= MAX_STAGED_BYTES).then_some(())?;
            let start = arguments.number(start);
            let mut text = Emitter::run(
                (program, Setting::Prologue),
                is_stored,
                &mut arguments,
                target,
            );
            let row = text.row(false, program.nodes[at].columns);
            let _ = writeln!(
                body,
                "auto prologue = [&](auto unit, auto start_weights) {{\nu32 staged_bytes = {start};\n\
                 {}start_weights();\n{}stage_row<decltype(unit)>({row}, v{at}, is_real);\n}};",
                text.head, text.body
            );
        }
        body += "auto tail = [&](u32 output, u32 position, f32 value) {\nbool is_stored = true;\n";
        for &(output, product, program) in tails {
            let text = Emitter::run(
                (program, Setting::Tail(product)),
                is_stored,
                &mut arguments,
                target,
            );
            let (head, rest, stays) = (text.head, text.body, is_stored(product));
            let _ = writeln!(
                body,
                "if (output == {output}) {{\n{head}{rest}is_stored = {stays};\n}}"
            );
        }
        body += "return is_stored;\n};\n";
        let hooks = prologue.map_or("tail", |_| "prologue, tail");
        for (at, launch) in launches.iter().enumerate() {
            let _ = writeln!(
                body,
                "if (block < linear{at}.blocks) return {}(linear{at}, block, {hooks});\n\
                 block -= linear{at}.blocks;",
                template_of(launch.kernel)?
            );
        }
        let grid = [N::ZERO, shared_bytes];
        Self::new(Library::Linears, (arguments, launches.len()), &body, grid)
    }
}

/// The op whose rows, in its lanes' registers, are those of `input`.
fn maker_of<B: Storage>(program: &Program<B>, input: &View<B>) -> Option<usize> {
    let at = (program.nodes.iter()).position(|node| node.op.output.buffer == input.buffer)?;
    let (node, output) = (&program.nodes[at], &program.nodes[at].op.output);
    let is_it = output.is_whole() && input.is_whole() && output.dtype == input.dtype;
    let has_rows = !node.is_uniform && output.count() == program.rows * node.columns;
    // A lane must hold whole words of bytes.
    let has_words = !program.is_flat && program.order.width >= 4;
    (is_it && has_rows && has_words && input.dims.last() == Some(&node.columns)).then_some(at)
}

fn template_of(kernel: LinearKernel) -> Option<String> {
    let (dtype, rows) = (kernel.dtype.name(), kernel.rows);
    let blocks = (kernel.quant).map(|quant| format!("Unit<Quantized::{:?}>", quant.kernel()));
    let unit = match &blocks {
        Some(blocks) => format!("QuantizedUnit<{blocks}>"),
        None => format!("FloatUnit<{dtype}>"),
    };
    Some(match (kernel.algo, blocks) {
        (MatmulAlgo::GemvFused, _) => format!("run_gemv_fused<{unit}>"),
        (MatmulAlgo::GemvRows, _) => format!("run_gemv_rows<{unit}, {rows}>"),
        (MatmulAlgo::GemmSmall, Some(blocks)) => {
            format!("run_gemm_small<f16, {rows}, QuantizedWeights<{blocks}>>")
        }
        (MatmulAlgo::GemmSmall, None) => {
            format!("run_gemm_small<{dtype}, {rows}, FloatWeights<{dtype}>>")
        }
        _ => return None,
    })
}
