//! The ROCm case of `test_device!`.

/// `test_device!` is given no name for this case, so it becomes `FUNCTION::rocm`.
#[cfg(feature = "rocm")]
#[doc(hidden)]
#[macro_export]
macro_rules! __rocm_test_case {
    ($function:ident $(, $attribute:meta)?) => {
        #[cfg(feature = "rocm")]
        mod $function {
            use super::*;

            #[test]
            $(#[$attribute])?
            fn rocm() -> Result<()> {
                super::$function(&Device::new_rocm(0)?)
            }
        }
    };
}

/// Empty, so that a caller that has no `rocm` feature gets no warning about an unknown `cfg`.
#[cfg(not(feature = "rocm"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __rocm_test_case {
    ($($unused:tt)*) => {};
}
