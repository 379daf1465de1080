//! The constants and argument structs that host and kernels share. The build writes their C++
//! twins from these definitions. Sizes, offsets and strides count elements.

/// A device pointer: `void *` in the kernels.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub u64);

/// A struct as data: its name, size, and fields with their types.
pub type StructInfo = (&'static str, usize, &'static [(&'static str, &'static str)]);

macro_rules! shared {
    (
        $($(#[$constant_doc:meta])* const $constant:ident = $value:expr;)*
        ---
        $($(#[$doc:meta])* struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        })*
    ) => {
        $($(#[$constant_doc])* pub const $constant: u32 = $value;)*
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }
        )*
        pub const CONSTANTS: &[(&str, u32)] = &[$((stringify!($constant), $constant),)*];
        pub const STRUCTS: &[StructInfo] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), stringify!($type)),)*],
        ),)*];
    };
}

shared! {
    /// Threads in a block: a multiple of every wave size.
    const BLOCK = 256;
    const MAX_BLOCK = 1024;
    /// The most dimensions that an `Indexer` has.
    const MAX_RANK = 6;
    /// Packets a thread, in the packed elementwise kernels.
    const MAP_PACKETS = 2;
    /// Elements a thread, in the strided elementwise kernels and in gather.
    const MAP_ELEMENTS = 4;
    /// The side of a transposed tile: in packets when packed, and in elements when not.
    const TRANSPOSE_SIDE = 16;
    const TRANSPOSE_TILE = 64;
    /// Packets of its row that a thread keeps in registers, and elements when unaligned.
    const NORMALIZE_PACKETS = 4;
    const NORMALIZE_ELEMENTS = 16;
    /// Elements that one block sorts.
    const SORT_TILE_SIZE = 2048;
    /// Output columns that a group of threads takes in `few_rows_dot`.
    const DOT_COLUMNS = 4;
    /// The most output columns that a thread takes in `few_rows_axpy`.
    const AXPY_COLUMNS = 4;
    /// Rows and columns of the output that a block of `gemm` takes.
    const GEMM_SIDE = 128;
    /// Rows of a tile for stored weights where there are too few for `GEMM_SIDE`.
    const SHORT_TILE = 32;
    /// Output columns that a group of threads takes, in a few rows' product with stored weights.
    /// It takes half as many of the formats that have four runs in a unit.
    const LINEAR_COLUMNS = 4;
    /// The least head size that every attention kernel has, and the most that 16 rows hold in a wave.
    const ATTENTION_NARROWEST = 64;
    const ATTENTION_WIDTH = 128;
    /// Waves that share 16 rows in `attend_few`.
    const ATTENTION_SHARES = 4;
    /// What the keys in a page are a multiple of.
    const ATTENTION_PAGE_UNIT = 4;
    /// What attention puts in `Fault::op`.
    const FAULT_QUERY_START = 16;
    const FAULT_KEY_START = 17;
    const FAULT_LONGEST_QUERY = 18;
    const FAULT_PAGED_LENGTH = 19;
    const FAULT_PAGE = 20;
    /// Pixels a thread in the convolution kernels, and output channels in the wide one.
    const CONV_PIXELS = 4;
    const CONV_CHANNELS = 4;
    /// Planes a thread in pooling and upsampling.
    const RESAMPLE_PLANES = 4;
    /// The most steps and inputs of a chain of elementwise ops, and the elements in its packets.
    const PROGRAM_STEPS = 8;
    const PROGRAM_INPUTS = 4;
    const CHAIN_PACKET = 4;
    /// The forms of a `Step`. The chain's value is the left operand, unless it is swapped.
    const STEP_CAST = 0;
    const STEP_UNARY = 1;
    const STEP_BINARY = 2;
    const STEP_SWAPPED = 3;
    /// The most outputs of a launch that multiplies one input by several matrices.
    const PRODUCT_JOBS = 3;
    /// Lines of weights that a block of `panel` takes, and the most rows.
    const PANEL_SIDE = 32;
    /// The most independent chains that share a launch.
    const SMALL_CHAIN_JOBS = 8;
    /// Threads in a block of attention for one query.
    const LONE_BLOCK = 512;
    /// Elements of a key that a thread takes, for a lone query.
    const QUERY_ELEMENTS = 8;
    /// The most ropes and copies that share a launch.
    const TOGETHER_ROPES = 2;
    const TOGETHER_COPIES = 4;
    ---
    /// Division of numbers below 2^31 by a multiplication.
    struct Divisor { value: u32, magic: u32, shift: u32, }

    /// Division of numbers below 2^63 by a multiplication.
    struct WideDivisor { value: u64, magic: u64, shift: u32, }

    struct Axis { size: Divisor, stride: u32, }

    /// Maps a row-major position to an offset. `inner` starts at the innermost dimension.
    struct Indexer { inner_rank: u32, outer_stride: u32, inner: [Axis; 5], }

    struct Operand {
        data: Address,
        /// Non-zero if the elements of a packet are all the same one.
        splat: u32,
        indexer: Indexer,
    }

    /// The first operand is the output.
    struct MapArgs {
        count: u32,
        op: u32,
        /// The bits of values of the operands' type.
        scalars: [u64; 2],
        operands: [Operand; 4],
    }

    /// `op` is a `Unary` or a `Binary`. The result is rounded to `dtype`, which the scalars have.
    struct Step { form: u32, op: u32, dtype: u32, scalars: [u32; 2], }

    struct Program { length: u32, steps: [Step; 8], }

    struct ChainArgs {
        count: u32,
        input_count: u32,
        dst_type: u32,
        input_types: [u32; 4],
        dst: Operand,
        inputs: [Operand; 4],
        program: Program,
    }

    /// Contiguous elements, which start again after `period` of them.
    struct Cycle { data: Address, dtype: u32, period: Divisor, }

    /// Unused inputs are null.
    struct SmallChain { dst: Address, dst_type: u32, count: u32, inputs: [Cycle; 4], program: Program, }

    struct SmallChainsArgs { blocks_each: Divisor, chains: [SmallChain; 8], }

    /// The source is contiguous along a row, the destination along a column.
    struct TransposeArgs {
        dst: Operand,
        src: Operand,
        rows: u32,
        columns: u32,
        src_pitch: u32,
        dst_pitch: u32,
        row_tiles: Divisor,
        column_tiles: Divisor,
    }

    /// Reduces (outer, length, inner) over `length`, in `splits` runs of `chunk`.
    struct ReduceArgs {
        src: Address,
        /// Outputs, either of which may be null.
        values: Address,
        positions: Address,
        /// If not null, the positions that an earlier pass found for the elements of `src`.
        carried: Address,
        /// A `DType`: sums may be stored as another float type than they were read as.
        value_type: u32,
        /// Log2 of the threads along the contiguous direction.
        lanes_shift: u32,
        chunk: u32,
        length: u64,
        outer: u64,
        inner: WideDivisor,
        splits: WideDivisor,
        inner_tiles: WideDivisor,
        outer_stride: u64,
        length_stride: u64,
        inner_stride: u64,
    }

    struct NormalizeArgs {
        dst: Address,
        src: Address,
        scale: Address,
        bias: Address,
        rows: u64,
        src_pitch: u64,
        length: u32,
        lanes_shift: u32,
        epsilon: f32,
    }

    /// The input is (batch, middle, inner, head size); the strides are of the first three.
    struct RopeArgs {
        dst: Address,
        src: Address,
        cos: Address,
        sin: Address,
        /// If not null, each head is RMS-normed first, by a power of two of lanes.
        gain: Address,
        epsilon: f32,
        /// Each a `DType`. Heads of f32 may have tables of halves.
        cos_type: u32,
        sin_type: u32,
        count: u64,
        /// Threads a head.
        parts: WideDivisor,
        inner: WideDivisor,
        middle: WideDivisor,
        dst_strides: [u64; 3],
        src_strides: [u64; 3],
        cos_strides: [u64; 3],
        sin_strides: [u64; 3],
    }

    /// Counts packets of 16 bytes.
    struct RowCopy {
        dst: Address,
        src: Address,
        count: u32,
        columns: Divisor,
        dst_pitch: u32,
        src_pitch: u32,
    }

    /// The ropes' blocks come first.
    struct TogetherArgs { first_blocks: [u32; 6], ropes: [RopeArgs; 2], copies: [RowCopy; 4], }

    /// Where a kernel reports an id out of range, in host memory. `op` is 0 while there is none.
    struct Fault { id: i64, limit: u64, op: u32, }

    struct Ids {
        fault: Address,
        limit: u64,
        /// A `DType`.
        dtype: u32,
        /// What to put in `Fault::op`.
        op: u32,
    }

    struct GatherArgs {
        count: u32,
        id_stride: u64,
        check: Ids,
        dst: Operand,
        src: Operand,
        ids: Operand,
    }

    /// `src` is (left, length, right) and `dst` is (left, limit, right), both contiguous.
    struct ScatterArgs {
        dst: Address,
        src: Address,
        ids: Address,
        /// If not null, the stable sorting order of each line of `ids`, laid out as they are.
        order: Address,
        count: u64,
        length: WideDivisor,
        right: WideDivisor,
        id_strides: [u64; 3],
        check: Ids,
    }

    struct SortArgs {
        src: Address,
        /// Outputs, exactly one of which is null: sorted entries, or only their positions.
        entries: Address,
        positions: Address,
        rows: u64,
        length: WideDivisor,
        tiles: WideDivisor,
        /// Log2 of the runs that the tile kernel makes, or that the merge kernel joins.
        run_shift: u32,
        descending: u32,
    }

    struct Matrix { data: Address, batch_strides: [u64; 2], row_stride: u64, column_stride: u64, }

    /// `dst` (rows, columns) = `lhs` (rows, depth) × `rhs` (depth, columns).
    struct ProductArgs {
        dst: Matrix,
        lhs: Matrix,
        rhs: Matrix,
        rows: u64,
        columns: u64,
        depth: u32,
        /// Non-zero if `dst` has the type that sums are kept in.
        unrounded: u32,
        /// Log2 of the threads along the direction in which `rhs` is contiguous.
        lanes_shift: u32,
        column_tiles: WideDivisor,
        row_tiles: WideDivisor,
        inner_batch: WideDivisor,
    }

    /// The fields of a quantized tensor's blocks, each an array of its own. Unquantized weights
    /// are the first.
    struct Planes {
        starts: [Address; 4],
        /// A power of two that brings block-quantized weights into the normal range of f16.
        gain: f32,
    }

    /// Counts halves of runs of 16 weights. `ids`, which may be null, pick rows.
    struct DequantizeArgs {
        dst: Address,
        planes: Planes,
        ids: Address,
        first_part: u64,
        count: u64,
        row_parts: WideDivisor,
        check: Ids,
        dst_type: u32,
    }

    struct ActivationArgs { dst: Address, scales: Address, src: Address, count: u64, length: u32, }

    /// Which expert each slot of a mixture uses. Any of the arrays may be null.
    struct Routing {
        experts: Address,
        /// For the tiled kernels: the slots sorted by expert, and where each expert's start.
        order: Address,
        starts: Address,
        /// Each slot's output row.
        tokens: Address,
        /// What to multiply each output row by.
        factors: Address,
        /// This many consecutive output rows have the same input row.
        slots_an_input: Divisor,
        expert_check: Ids,
        token_check: Ids,
    }

    /// `dst` (splits, slots, columns) = rows of `src` × transposed weights (expert, columns, depth).
    struct LinearArgs {
        dst: Address,
        src: Address,
        /// What `ActivationArgs::scales` holds, or null.
        scales: Address,
        planes: Planes,
        routing: Routing,
        slots: u32,
        columns: u32,
        depth: u32,
        split_depth: u32,
        dst_type: u32,
        lanes_shift: u32,
        row_tiles: WideDivisor,
        column_tiles: WideDivisor,
    }

    /// The strides are of batch or page, head, and position.
    struct Heads { data: Address, strides: [u64; 3], }

    /// Of one part of a row's keys: the highest score, and the sum of the weights relative to it.
    struct PartialSoftmax { peak: f32, total: f32, }

    /// Addresses of what the op does not have are null. The tables are contiguous.
    struct AttentionArgs {
        /// Its strides count rows.
        dst: Heads,
        queries: Heads,
        keys: Heads,
        values: Heads,
        mask: Heads,
        /// One element, of `fill_type`.
        fill: Address,
        slopes: Address,
        query_starts: Address,
        key_starts: Address,
        pages: Address,
        ranges: Address,
        fault: Address,
        /// For each row and part, if `parts` is above one: f32 sums, and a `PartialSoftmax`.
        partials: Address,
        softmaxes: Address,
        row_tiles: WideDivisor,
        key_heads: WideDivisor,
        splits: WideDivisor,
        /// Query heads a key head.
        group: Divisor,
        page_size: Divisor,
        page_count: u32,
        page_columns: u32,
        range_count: u32,
        /// Positions in the tensors. With pages, the keys that a row of the table has room for.
        query_count: u32,
        key_count: u32,
        longest_query: u32,
        key_size: u32,
        value_size: u32,
        parts: u32,
        /// Log2 of the threads along a row in the merge.
        merge_lanes_shift: u32,
        /// The same along a key, for a lone query.
        key_lanes_shift: u32,
        /// Keys seen to the left and to the right of a query's own.
        window: [u32; 2],
        /// Each a `DType`.
        mask_type: u32,
        fill_type: u32,
        mask_key_stride: u32,
        /// Non-zero if scores are multiplied by `score_scale`, and then capped, biased and masked.
        adjusts: u32,
        score_scale: f32,
        cap: f32,
        /// From a difference of scores to a power of two.
        exponent_scale: f32,
        /// The output of a row with no weight.
        unweighted: f32,
        /// Non-zero to multiply the values by the weights' rounding errors too.
        precise: u32,
    }

    /// An input of an epilogue: a matrix, or if `data` is null one of the products.
    struct Term { data: Address, dtype: u32, row_stride: u32, column_stride: u32, second_product: u32, }

    /// One output. If it is `paired` its program takes the products with both matrices, and
    /// otherwise the two are the same. The pitch counts units of 16 bytes.
    struct ProductJob {
        first_block: u32,
        columns: u32,
        pitch: u32,
        paired: u32,
        weights: [Planes; 2],
        dst: Address,
        dst_type: u32,
        terms: [Term; 4],
        program: Program,
    }

    /// With a `gain`, the row is RMS-normed first. `dtype` is that of both, and of the products.
    struct VectorArgs {
        src: Address,
        gain: Address,
        epsilon: f32,
        dtype: u32,
        depth: u32,
        lanes_shift: u32,
        /// Pairs of rows of weights that a block takes.
        block_groups: u32,
        jobs: [ProductJob; 3],
    }

    /// `src` is contiguous. The products are rounded to `dtype`.
    struct PanelArgs {
        src: Address,
        /// What to multiply each row's sums by, or null.
        scales: Address,
        dtype: u32,
        rows: u32,
        depth: u32,
        row_tiles: Divisor,
        jobs: [ProductJob; 3],
    }

    /// A sliding window along one spatial dimension.
    struct Window {
        input: u32,
        output: Divisor,
        taps: u32,
        stride: Divisor,
        padding: u32,
        dilation: u32,
    }

    struct ConvolveArgs {
        dst: Address,
        src: Address,
        weights: Address,
        count: u64,
        /// Threads a plane, and sets of output channels a group.
        pixel_sets: WideDivisor,
        channel_sets: WideDivisor,
        groups: WideDivisor,
        /// Channels a group.
        in_channels: u32,
        out_channels: u32,
        height: Window,
        width: Window,
        src_strides: [u64; 4],
        /// Group, output channel, input channel, row, column.
        weight_strides: [u64; 5],
    }

    /// Moves between an image and its (batch, channel, tap row, tap column, pixel) patches.
    struct PatchArgs {
        image: Address,
        patches: Address,
        count: u64,
        /// Threads that share a row of patches, or an output plane.
        pixel_sets: WideDivisor,
        tap_rows: WideDivisor,
        channels: WideDivisor,
        first_pixel: u32,
        pitch: u32,
        height: Window,
        width: Window,
        image_strides: [u64; 4],
    }

    /// Output pixel `i` samples the input at `scales * (i + shift) - shift`.
    struct ResampleArgs {
        dst: Address,
        src: Address,
        planes: u64,
        pixels: WideDivisor,
        height: Window,
        width: Window,
        scales: [f64; 2],
        shift: f64,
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

impl Divisor {
    /// `value` is at most 2^31. Zero counts as one.
    pub fn new(value: u32) -> Self {
        let value = u64::from(value.max(1));
        let power = value.next_power_of_two();
        let magic = match power - value {
            0 => 0,
            gap => (gap << 32) / value + 1,
        };
        Self {
            value: value as u32,
            magic: magic as u32,
            shift: power.trailing_zeros(),
        }
    }
}

impl WideDivisor {
    /// `value` is at most 2^63. Zero counts as one.
    pub fn new(value: usize) -> Self {
        let value = value.max(1) as u128;
        let power = value.next_power_of_two();
        let magic = match power - value {
            0 => 0,
            gap => (gap << 64) / value + 1,
        };
        Self {
            value: value as u64,
            magic: magic as u64,
            shift: power.trailing_zeros(),
        }
    }
}
