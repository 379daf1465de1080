//! Elementwise ops, fused pointwise expressions, transposes and random numbers.

use super::{Address, FastDivmod, Operand};

shared! {
    /// Vectors per thread, in the vectorized elementwise kernels.
    const VECTORS_PER_THREAD = 2;
    /// Elements per thread, in the strided elementwise kernels and in gather.
    const ELEMENTS_PER_THREAD = 4;
    /// The side of a transposed tile: in vectors when vectorized, and in elements when not.
    const TRANSPOSE_SIDE = 16;
    const TRANSPOSE_TILE = 64;
    /// The most steps and inputs of an `Expr`, and the elements in its vectors.
    const MAX_EXPR_STEPS = 8;
    const MAX_EXPR_INPUTS = 4;
    const EXPR_VECTOR_SIZE = 4;
    /// The forms of an `ExprStep`. The value so far is the left operand, unless it is swapped.
    const STEP_CAST = 0;
    const STEP_UNARY = 1;
    const STEP_BINARY = 2;
    const STEP_SWAPPED = 3;
    /// The most independent expressions that share a launch.
    const MAX_MULTI_TENSOR_JOBS = 8;
    ---
    /// The first operand is the output.
    struct ElementwiseArgs {
        count: u32,
        op: u32,
        /// The bits of values of the operands' type.
        scalars: [u64; 2],
        operands: [Operand; 4],
    }

    /// `op` is a `Unary` or a `Binary`. The result is rounded to `dtype`, which the scalars have.
    struct ExprStep { form: u32, op: u32, dtype: u32, scalars: [u32; 2], }

    /// A pointwise expression. It starts from the first input, and each binary step takes the next.
    struct Expr { length: u32, steps: [ExprStep; 8], }

    struct ExprArgs {
        count: u32,
        input_count: u32,
        dst_type: u32,
        input_types: [u32; 4],
        dst: Operand,
        inputs: [Operand; 4],
        expr: Expr,
    }

    /// Contiguous elements, which start again after `period` of them.
    struct PeriodicInput { data: Address, dtype: u32, period: FastDivmod, }

    /// Unused inputs are null.
    struct MultiTensorJob {
        dst: Address,
        dst_type: u32,
        count: u32,
        inputs: [PeriodicInput; 4],
        expr: Expr,
    }

    struct MultiTensorArgs { blocks_per_job: FastDivmod, jobs: [MultiTensorJob; 8], }

    /// The source is contiguous along a row, the destination along a column.
    struct TransposeArgs {
        dst: Operand,
        src: Operand,
        rows: u32,
        columns: u32,
        src_pitch: u32,
        dst_pitch: u32,
        row_tiles: FastDivmod,
        column_tiles: FastDivmod,
    }

    struct RandomArgs {
        dst: Address,
        count: u64,
        seed: u64,
        /// Which draw since seeding this is.
        draw: u64,
        /// Lower and upper bound, or mean and standard deviation.
        parameters: [f64; 2],
    }
}
