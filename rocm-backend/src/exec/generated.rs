//! One GPU's generated kernels: which have been asked for, and which are ready to launch.

use super::compiler::{or_notice, Request};
use super::context::Context;
use crate::codegen::Source;
use crate::hip::{Function, Module};
use crate::settings::Compilation;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// What is done only once or twice is not worth a compilation.
const USES_BEFORE_COMPILING: u32 = 3;
/// A module stays loaded for good. Beyond this many, the ordinary kernels serve.
const MAX_LOADED: usize = 2048;
/// Beyond this many that are not loaded, those of plans that are gone are forgotten.
const MAX_UNLOADED: usize = 1024;

pub struct GeneratedKernel {
    request: Arc<Request>,
    function: OnceLock<Option<Function>>,
}

#[derive(Default)]
pub struct GeneratedKernels {
    all: FxHashMap<Source, Arc<GeneratedKernel>>,
    modules: Vec<Module>,
    /// How many there may be before some are forgotten.
    bound: usize,
}

impl GeneratedKernel {
    pub fn name(&self) -> &'static str {
        self.request.source.name()
    }
}

impl GeneratedKernels {
    pub fn get(&mut self, source: &Source, context: &'static Context) -> Arc<GeneratedKernel> {
        if self.all.len() >= self.bound {
            let is_loaded =
                |kernel: &GeneratedKernel| kernel.function.get().is_some_and(Option::is_some);
            (self.all).retain(|_, kernel| Arc::strong_count(kernel) > 1 || is_loaded(kernel));
            self.bound = self.all.len() + MAX_UNLOADED;
        }
        let new = || GeneratedKernel {
            request: Request::new(source.clone(), context.hip, &context.info.target),
            function: OnceLock::new(),
        };
        (self
            .all
            .entry(source.clone())
            .or_insert_with(|| new().into()))
        .clone()
    }

    /// `None` while it is not ready. That counts as a use.
    #[inline]
    pub fn function(
        &mut self,
        kernel: &GeneratedKernel,
        context: &Context,
        when: Compilation,
    ) -> Option<Function> {
        match kernel.function.get() {
            Some(&function) => function,
            None => self.load(kernel, context, when),
        }
    }

    #[cold]
    fn load(
        &mut self,
        kernel: &GeneratedKernel,
        context: &Context,
        when: Compilation,
    ) -> Option<Function> {
        let request = &kernel.request;
        (self.modules.len() < MAX_LOADED).then_some(())?;
        if when == Compilation::AtOnce {
            request.compile();
        }
        let Some(code) = request.code() else {
            if request.uses.fetch_add(1, Relaxed).wrapping_add(1) == USES_BEFORE_COMPILING {
                request.compile_later();
            }
            return None;
        };
        let load = |code: &[u8]| {
            // SAFETY: hiprtc made the code, and a cached copy has passed its checksum. It is leaked
            // because HIP may keep pointers into it for as long as the module is loaded.
            let module = unsafe { Module::load(context.hip, code.to_vec().leak())? };
            let function = module.function(c"generated");
            self.modules.push(module);
            function
        };
        *kernel.function.get_or_init(|| or_notice(code.map(load)?))
    }

    /// Those that are worth compiling, and have not been.
    pub fn pending(&self) -> Vec<Arc<Request>> {
        let requests = self.all.values().map(|kernel| &kernel.request);
        requests
            .filter(|request| {
                request.code().is_none() && request.uses.load(Relaxed) >= USES_BEFORE_COMPILING
            })
            .cloned()
            .collect()
    }
}
