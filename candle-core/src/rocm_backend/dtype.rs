//! Candle's dtypes and host data, as the backend sees them.

use crate::scalar::Scalar;
use crate::{CpuStorage, CpuStorageRef, DType, Error, Result};
use float8::F8E4M3;
use rocm_backend::DType as Element;
use std::borrow::Cow;
use zerocopy::{FromBytes, IntoBytes};

/// The type that `op` computes with. The storage-only types have none.
pub fn element(dtype: DType, op: &'static str) -> Result<Element> {
    Ok(match dtype {
        DType::U8 => Element::U8,
        DType::U32 => Element::U32,
        DType::I16 => Element::I16,
        DType::I32 => Element::I32,
        DType::I64 => Element::I64,
        DType::BF16 => Element::BF16,
        DType::F16 => Element::F16,
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
        DType::F8E4M3 => Element::F8E4M3,
        DType::F6E2M3 | DType::F6E3M2 | DType::F4 | DType::F8E8M0 => {
            return Err(Error::UnsupportedDTypeForOp(dtype, op).bt())
        }
    })
}

/// The type that `op` moves. Elements smaller than a byte cannot be addressed.
pub fn moved_element(dtype: DType, op: &'static str) -> Result<Element> {
    element(
        if dtype == DType::F8E8M0 {
            DType::U8
        } else {
            dtype
        },
        op,
    )
}

pub fn bits(scalar: Scalar) -> u64 {
    match scalar {
        Scalar::U8(value) => value.into(),
        Scalar::U32(value) => value.into(),
        Scalar::I16(value) => value as u64,
        Scalar::I32(value) => value as u64,
        Scalar::I64(value) => value as u64,
        Scalar::BF16(value) => value.to_bits().into(),
        Scalar::F16(value) => value.to_bits().into(),
        Scalar::F32(value) => value.to_bits().into(),
        Scalar::F64(value) => value.to_bits(),
        Scalar::F8E4M3(value) => value.to_bits().into(),
    }
}

/// An op's parameter, in the type that the kernels compute `element` in.
pub fn parameter_bits(value: f64, element: Element) -> u64 {
    bits(match element {
        Element::U8 => Scalar::U8(value as u8),
        Element::U32 => Scalar::U32(value as u32),
        Element::I16 => Scalar::I16(value as i16),
        Element::I32 => Scalar::I32(value as i32),
        Element::I64 => Scalar::I64(value as i64),
        Element::F8E4M3 | Element::BF16 | Element::F16 | Element::F32 => Scalar::F32(value as f32),
        Element::F64 => Scalar::F64(value),
    })
}

macro_rules! host_data {
    ($($plain:ident),*) => {
        pub fn borrow(storage: &CpuStorage) -> CpuStorageRef<'_> {
            match storage {
                $(CpuStorage::$plain(data) => CpuStorageRef::$plain(data),)*
                CpuStorage::F8E4M3(data) => CpuStorageRef::F8E4M3(data),
            }
        }

        pub fn to_bytes(storage: CpuStorageRef<'_>) -> (DType, Cow<'_, [u8]>) {
            match storage {
                $(CpuStorageRef::$plain(data) => (DType::$plain, data.as_bytes().into()),)*
                CpuStorageRef::F8E4M3(data) => (DType::F8E4M3, data.iter().map(F8E4M3::to_bits).collect()),
            }
        }

        /// Host storage of `bytes` bytes, which `read` fills.
        pub fn from_bytes(dtype: DType, bytes: usize, read: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<CpuStorage> {
            Ok(match dtype {
                $(DType::$plain => CpuStorage::$plain(filled(bytes, read)?),)*
                DType::F8E4M3 => CpuStorage::F8E4M3(filled(bytes, read)?.into_iter().map(F8E4M3::from_bits).collect()),
            })
        }
    };
}

host_data!(U8, U32, I16, I32, I64, BF16, F16, F32, F64, F6E2M3, F6E3M2, F4, F8E8M0);

fn filled<T: FromBytes + IntoBytes>(
    bytes: usize,
    read: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Vec<T>> {
    let Ok(mut data) = T::new_vec_zeroed(bytes / size_of::<T>()) else {
        crate::bail!("out of host memory for a readback of {bytes} bytes")
    };
    read(data.as_mut_bytes())?;
    Ok(data)
}
