//! Declares a family of thresholds, so that files, the tuner and the tests can reach each by name.

use serde::de::DeserializeOwned;
use serde::Serialize;
use std::ops::RangeInclusive;
pub use toml::Value;

/// A threshold that no problem reaches.
pub const NEVER: usize = 1 << 30;

/// One threshold of a [`Tuning`](super::Tuning).
#[derive(Clone, Debug)]
pub struct Tunable {
    /// Its family and its field, with a dot between them.
    pub key: &'static str,
    pub value: Value,
    /// The least and the most that it may be.
    pub limits: [Value; 2],
    /// What the tuner tries.
    pub candidates: Vec<Value>,
}

pub trait Family {
    fn tunables(&self) -> Vec<Tunable>;
    /// `None` if the key is not this family's.
    fn set(&mut self, key: &str, value: &Value) -> Option<Result<(), String>>;
}

pub fn value_of(field: impl Serialize) -> Value {
    Value::try_from(field).unwrap_or_else(|error| error.to_string().into())
}

pub fn checked<T>(key: &str, value: &Value, range: RangeInclusive<T>) -> Result<T, String>
where
    T: DeserializeOwned + PartialOrd + Serialize,
{
    let parsed = value.clone().try_into().ok();
    parsed.filter(|it| range.contains(it)).ok_or_else(|| {
        let expected = match [range.start(), range.end()].map(value_of) {
            [Value::Boolean(_), _] => "true or false".into(),
            [least @ Value::Integer(_), most] => format!("a whole number from {least} to {most}"),
            [least, most] => format!("from {least} to {most}"),
        };
        match value {
            Value::Integer(value) => format!("`{key}` is {value}, but must be {expected}"),
            _ => format!("`{key}` must be {expected}"),
        }
    })
}

/// Each line gives a field, its default, the values that a file may hold, and those that the tuner
/// tries. A type needs serde's traits and `PartialOrd`.
macro_rules! tunables {
    (
        $(#[$about:meta])*
        pub struct $family:ident as $section:ident for $arch:pat_param => {$(
            $(#[$doc:meta])*
            $field:ident: $type:ty = $default:expr, in $range:expr $(, tries $tries:expr)?;
        )*}
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $family {$(
            $(#[$doc])*
            pub $field: $type,
        )*}

        impl $family {
            pub(super) fn new($arch: &$crate::arch::Arch) -> Self {
                Self { $($field: $default),* }
            }
        }

        // A family may have no field.
        #[allow(unused_imports, unused_variables)]
        const _: () = {
            use $crate::arch::tuning::tunable::{checked, value_of, Family, Tunable, Value};

            impl Family for $family {
                fn tunables(&self) -> Vec<Tunable> {
                    vec![$({
                        let range: std::ops::RangeInclusive<$type> = $range;
                        let tries: &[&[$type]] = &[$(&$tries)?];
                        Tunable {
                            key: concat!(stringify!($section), ".", stringify!($field)),
                            value: value_of(self.$field),
                            limits: [range.start(), range.end()].map(value_of),
                            candidates: tries.iter().copied().flatten().map(value_of).collect(),
                        }
                    }),*]
                }

                fn set(&mut self, key: &str, value: &Value) -> Option<Result<(), String>> {
                    $(if key == concat!(stringify!($section), ".", stringify!($field)) {
                        return Some(checked(key, value, $range).map(|it| self.$field = it));
                    })*
                    None
                }
            }
        };
    };
}
pub(super) use tunables;
