//! A handle of a library that is started when an op first wants it.

use super::context::Context;
use crate::error::notice;
use crate::hip::Refusal;

pub struct OnDemand<T> {
    /// Unset until it is wanted, and then `None` if the library cannot serve this GPU.
    handle: Option<Option<T>>,
    requests: u64,
    /// What the notice says if it cannot.
    instead: &'static str,
}

impl<T> OnDemand<T> {
    pub fn new(instead: &'static str) -> Self {
        Self {
            handle: None,
            requests: 0,
            instead,
        }
    }

    pub fn started(&mut self) -> Option<&mut T> {
        self.handle.as_mut()?.as_mut()
    }

    /// While memory is short, each try comes after twice as many requests as the last.
    #[inline]
    pub fn request(&mut self, context: &Context, start: impl Fn() -> Result<T, Refusal>) -> bool {
        if self.handle.is_none() {
            self.requests += 1;
            if self.requests.is_power_of_two() {
                self.try_to(context, start);
            }
        }
        self.started().is_some()
    }

    fn try_to(&mut self, context: &Context, start: impl Fn() -> Result<T, Refusal>) {
        let started = start().or_else(|refusal| {
            if refusal.is_final || context.memory.release_cache().is_err() {
                return Err(refusal);
            }
            start()
        });
        let Refusal { error, is_final } = match started {
            Ok(handle) => return self.handle = Some(Some(handle)),
            Err(refusal) => refusal,
        };
        self.handle = is_final.then_some(None);
        if is_final || self.requests == 1 {
            notice(format_args!("{}: {}", self.instead, error.into_reason()));
        }
    }
}
