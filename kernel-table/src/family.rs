//! The types that the table is made of.

use std::marker::PhantomData;

/// The element types that kernels compute with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    U8,
    U32,
    I16,
    I32,
    I64,
    BF16,
    F16,
    F32,
    F64,
    F8E4M3,
}

impl DType {
    pub const ALL: [Self; 10] = {
        use DType::*;
        [U8, U32, I16, I32, I64, BF16, F16, F32, F64, F8E4M3]
    };

    /// Candle's name for the type, which is also its name in the kernels.
    pub const fn name(self) -> &'static str {
        [
            "u8", "u32", "i16", "i32", "i64", "bf16", "f16", "f32", "f64", "f8e4m3",
        ][self as usize]
    }

    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::F8E4M3 => 1,
            Self::I16 | Self::BF16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub const fn is_integer(self) -> bool {
        matches!(
            self,
            Self::U8 | Self::U32 | Self::I16 | Self::I32 | Self::I64
        )
    }

    /// The type that stands for all of this size in kernels that only move bits.
    pub const fn bits(self) -> Self {
        match self.size() {
            1 => Self::U8,
            2 => Self::I16,
            4 => Self::U32,
            _ => Self::I64,
        }
    }

    /// The type that sums of this one are kept in.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::BF16 | Self::F16 | Self::F8E4M3 => Self::F32,
            other => other,
        }
    }

    /// The elements in a vector: one access of 16 bytes, or of 8 for the one-byte types.
    #[inline]
    pub const fn vector_size(self) -> usize {
        match self.size() {
            1 => 8,
            size => 16 / size,
        }
    }
}

/// A set of [`DType`]s.
#[derive(Clone, Copy, Debug)]
pub struct DTypes(u16);

impl DTypes {
    pub const fn of(dtypes: &[DType]) -> Self {
        match dtypes {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u16 | Self::of(rest).0),
        }
    }

    pub const fn contains(self, dtype: DType) -> bool {
        self.0 >> dtype as u16 & 1 == 1
    }
}

/// An enum of the table as data: the name and dtypes of each of its ops.
#[derive(Debug)]
pub struct OperationSet {
    pub name: &'static str,
    pub operations: &'static [(&'static str, DTypes)],
}

/// An enum of the table.
pub trait Operation: Copy + 'static {
    const SET: OperationSet;
    const ALL: &'static [Self];

    fn index(self) -> usize;

    fn takes(self, dtype: DType) -> bool {
        Self::SET.operations[self.index()].1.contains(dtype)
    }

    /// The op's name in snake case.
    fn name(self) -> String {
        snake_case(Self::SET.operations[self.index()].0)
    }
}

/// One function template of a `.hip` file, instantiated for each op and dtype of its set.
#[derive(Debug)]
pub struct FamilyInfo {
    /// The position in `FAMILIES`.
    pub index: usize,
    /// The template's name in upper case.
    pub constant: &'static str,
    /// The `.hip` file's stem. Each file is one code object.
    pub module: &'static str,
    pub set: &'static OperationSet,
    pub args: &'static str,
    pub max_threads: u32,
}

impl FamilyInfo {
    pub fn template(&self) -> String {
        self.constant.to_lowercase()
    }

    pub fn instances(&'static self) -> impl Iterator<Item = Instance> {
        (0..self.set.operations.len()).flat_map(move |op| {
            DType::ALL
                .into_iter()
                .filter_map(move |t| self.instance(op, t))
        })
    }

    /// An upper bound on [`Instance::slot`].
    pub fn slots(&self) -> usize {
        self.set.operations.len() * DType::ALL.len()
    }

    fn instance(&'static self, operation: usize, dtype: DType) -> Option<Instance> {
        let exists = self.set.operations[operation].1.contains(dtype);
        exists.then_some(Instance {
            family: self,
            operation,
            dtype,
        })
    }
}

/// A family with its op enum and argument struct, so that a launch cannot mix them up.
pub struct Family<O, A>(pub &'static FamilyInfo, pub(super) PhantomData<fn(O, A)>);

impl<O: Operation, A> Family<O, A> {
    /// `None` where the table has no such entry.
    pub fn instance(&self, operation: O, dtype: DType) -> Option<Instance> {
        self.0.instance(operation.index(), dtype)
    }
}

/// One kernel.
#[derive(Clone, Copy, Debug)]
pub struct Instance {
    pub family: &'static FamilyInfo,
    operation: usize,
    pub dtype: DType,
}

impl Instance {
    /// Distinct within the family, so that loaded functions can be kept in an array.
    pub fn slot(&self) -> usize {
        self.operation * DType::ALL.len() + self.dtype as usize
    }

    pub fn operation(&self) -> &'static str {
        self.family.set.operations[self.operation].0
    }

    /// The symbol in the code object, such as `unary_gelu_erf_bf16`.
    pub fn name(&self) -> String {
        let operation = snake_case(self.operation());
        format!(
            "{}_{operation}_{}",
            self.family.template(),
            self.dtype.name()
        )
    }
}

/// No word starts within a run of capitals, or at a last capital after a letter: `IQ4NL` is `iq4_nl`,
/// and `NeoX` is `neox`.
fn snake_case(camel: &str) -> String {
    let mut snake = String::new();
    for (at, letter) in camel.char_indices() {
        let is_suffix = at + 1 == camel.len() && snake.ends_with(char::is_alphabetic);
        let is_in_run = camel[..at].ends_with(char::is_uppercase);
        if letter.is_ascii_uppercase() && at > 0 && !is_suffix && !is_in_run {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

macro_rules! operations {
    ($($(#[$doc:meta])* $set:ident { $($operation:ident: $dtypes:expr,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $set { $($operation,)* }

        impl Operation for $set {
            const SET: OperationSet = OperationSet {
                name: stringify!($set),
                operations: &[$((stringify!($operation), $dtypes),)*],
            };
            const ALL: &'static [Self] = &[$(Self::$operation,)*];

            fn index(self) -> usize {
                self as usize
            }
        }
    )*
        pub const OPERATION_SETS: &[OperationSet] = &[$($set::SET,)*];
    };
}

macro_rules! families {
    ($($folder:literal {
        $($module:literal { $($family:ident: $set:ident, $args:ident, $threads:expr;)* })*
    })*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Position { $($($($family,)*)*)* }

        $($($(pub const $family: Family<$set, $args> = Family(
            &FamilyInfo {
                index: Position::$family as usize,
                constant: stringify!($family),
                module: $module,
                set: &$set::SET,
                args: stringify!($args),
                max_threads: $threads,
            },
            std::marker::PhantomData,
        );)*)*)*

        pub const FAMILIES: &[&FamilyInfo] = &[$($($($family.0,)*)*)*];
        /// The folder and the stem of each `.hip` file.
        pub const MODULES: &[(&str, &str)] = &[$($(($folder, $module),)*)*];
    };
}
