//! What stops a kernel, and the kinds of access that its message names.

/// Why a kernel cannot go on. One pointer wide, so that a step returns in a register.
pub struct Fault(Box<Reason>);
struct Reason(String);

impl Fault {
    pub fn reason(&self) -> &str {
        &self.0 .0
    }
}

impl From<String> for Fault {
    #[cold]
    fn from(reason: String) -> Self {
        Fault(Box::new(Reason(reason)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

impl std::fmt::Display for Access {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Access::Read => "read",
            Access::Write => "write",
            Access::Atomic => "atomic",
        })
    }
}
