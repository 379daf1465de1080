//! A caller's source text, and the headers that it may include.

use crate::hip::hiprtc::Header;
use std::borrow::Cow;
use std::path::{Component, Path};

/// hiprtc has what these declare built in, and may not find the files.
const BUILT_IN: [&str; 7] = [
    "hip/hip_runtime.h",
    "hip/hip_fp16.h",
    "cuda.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "device_launch_parameters.h",
    "cuda_fp16.h",
];
/// The machine may have no C library's headers, and they are not written for a GPU.
const STANDARD: [&str; 17] = [
    "assert.h",
    "cassert",
    "cfloat",
    "climits",
    "cmath",
    "cstddef",
    "cstdint",
    "cstdio",
    "cstdlib",
    "float.h",
    "limits.h",
    "math.h",
    "math_constants.h",
    "stddef.h",
    "stdint.h",
    "stdio.h",
    "stdlib.h",
];
const OURS: [Header; 3] = [
    ("cuda_bf16.h", include_str!("cuda_bf16.h")),
    ("candle_cuda.h", include_str!("cuda.h")),
    ("candle_standard.h", include_str!("standard.h")),
];

/// hiprtc refuses a header with no text.
const EMPTY: &str = "\n";

/// The source of a module of kernels. A `&str` converts to HIP source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSource<'a> {
    text: Cow<'a, str>,
    is_cuda: bool,
    headers: Vec<[Cow<'a, str>; 2]>,
}

impl<'a> KernelSource<'a> {
    /// HIP C++, in which a warp has the GPU's own 32 or 64 lanes.
    pub fn hip(text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            text: text.into(),
            is_cuda: false,
            headers: Vec::new(),
        }
    }

    /// CUDA C++, with CUDA's names and its warps of 32 lanes on every GPU.
    pub fn cuda(text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            is_cuda: true,
            ..Self::hip(text)
        }
    }

    /// Adds a header, which the source and other headers include by `name`.
    pub fn header(mut self, name: impl Into<Cow<'a, str>>, text: impl Into<Cow<'a, str>>) -> Self {
        self.headers.push([name.into(), text.into()]);
        self
    }

    /// hiprtc makes a file of each header, in a folder of its own.
    pub(super) fn stray_header(&self) -> Option<&str> {
        let is_inside = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        let mut names = self.headers.iter().map(|[name, _]| &**name);
        names.find(|name| name.is_empty() || !Path::new(name).components().all(is_inside))
    }

    pub(super) fn to_static(&self) -> KernelSource<'static> {
        let own = |text: &Cow<str>| Cow::<str>::Owned(text.to_string());
        KernelSource {
            text: own(&self.text),
            is_cuda: self.is_cuda,
            headers: self
                .headers
                .iter()
                .map(|pair| pair.each_ref().map(own))
                .collect(),
        }
    }

    /// The compiler's messages give `name` and the caller's own line numbers.
    pub(super) fn program(&self, name: &str) -> String {
        let prelude = if self.is_cuda {
            "#include <candle_cuda.h>\n"
        } else {
            ""
        };
        format!(
            "{prelude}#line 1 \"{}\"\n{}",
            name.replace(['"', '\\', '\n'], "_"),
            self.text
        )
    }

    /// Of two with one name, the caller's latest counts.
    pub(super) fn all_headers(&self) -> Vec<Header<'_>> {
        let mut headers: Vec<Header> = (self.headers.iter().rev())
            .map(|[name, text]| (&**name, if text.is_empty() { EMPTY } else { text }))
            .chain(OURS.iter().map(|&(name, text)| (name, text)))
            .chain(BUILT_IN.iter().map(|&name| (name, EMPTY)))
            .chain(
                STANDARD
                    .iter()
                    .map(|&name| (name, "#include <candle_standard.h>\n")),
            )
            .collect();
        headers.sort_by_key(|&(name, _)| name);
        headers.dedup_by_key(|&mut (name, _)| name);
        headers
    }
}

impl<'a> From<&'a str> for KernelSource<'a> {
    fn from(text: &'a str) -> Self {
        Self::hip(text)
    }
}

impl<'a> From<&'a String> for KernelSource<'a> {
    fn from(text: &'a String) -> Self {
        Self::hip(text)
    }
}
