//! The constants and argument structs that host and kernels share. The build writes their C++
//! twins from these definitions. Sizes, offsets and strides count elements.
//!
//! There is a file for each folder of `candle-kernels/hip`.

/// A device pointer: `void *` in the kernels.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub u64);

/// A struct as data: its name, size, and fields with their types.
pub(crate) type StructInfo = (&'static str, usize, &'static [(&'static str, &'static str)]);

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
        pub(super) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($constant), $constant),)*];
        pub(super) const STRUCTS: &[super::StructInfo] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), stringify!($type)),)*],
        ),)*];
    };
}

macro_rules! files {
    ($($file:ident)*) => {
        $(pub use $file::*;)*
        pub(crate) const CONSTANTS: &[&[(&str, u32)]] = &[$($file::CONSTANTS,)*];
        pub(crate) const STRUCTS: &[&[StructInfo]] = &[$($file::STRUCTS,)*];
    };
}

mod attention;
mod conv;
mod elementwise;
mod index;
mod matmul;
mod optim;
mod prelude;
mod quant;
mod reduce;
mod sample;

// In the order of the C++, where a struct must follow those that it holds.
files!(prelude elementwise index reduce quant matmul attention conv optim sample);
