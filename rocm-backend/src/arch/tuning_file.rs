//! A [`Tuning`] as the text of a TOML file. docs/tuning.md gives the format, and its promises.
//!
//! A key keeps its meaning, and its range only widens. One that must change otherwise gets a new
//! name, and the old one joins `RETIRED`.

use super::facts::Arch;
use super::tuning::{Tuning, Value};
use toml::Table;

const FORMAT: i64 = 1;
/// Keys that files of earlier releases may hold, and that choose nothing any more.
const RETIRED: &[&str] = &[];
const MACHINE: &str = "measured_on";

/// Why a file's thresholds are not used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("{0}")]
    Damaged(String),
    #[error("it was measured on another GPU: {0}")]
    Foreign(String),
    /// rocBLAS and the compiler are no longer those that were timed.
    #[error("it was measured under another ROCm: {0}")]
    Stale(String),
}

impl Unfit {
    pub fn cure(&self) -> &'static str {
        match self {
            Self::Stale(_) => "run `candle-rocm tune` again",
            _ => "mend the file, or remove it and run `candle-rocm tune`",
        }
    }
}

/// What the times depend on: each key, its value if that is known, and what another would mean.
type Condition = (&'static str, Option<Value>, fn(String) -> Unfit);

fn conditions(arch: &Arch) -> [Condition; 4] {
    let units = arch.compute_units as i64;
    let hipblaslt = arch.rocm.uses_hipblaslt;
    [
        ("target", Some(arch.name.as_str().into()), Unfit::Foreign),
        ("multiprocessors", Some(units.into()), Unfit::Foreign),
        ("rocm", Some(arch.rocm.major.into()), Unfit::Stale),
        ("hipblaslt", hipblaslt.map(Value::from), Unfit::Stale),
    ]
}

/// It holds only what differs from the defaults, so that a later release's better ones apply.
pub fn write(tuning: &Tuning, arch: &Arch) -> String {
    let mut text = format!(
        "# Written by `candle-rocm tune`. A key that is not here has its default.\n\
         format = {FORMAT}\n\n[{MACHINE}]\n"
    );
    for (key, value, _) in conditions(arch) {
        text.extend(value.map(|value| format!("{key} = {value}\n")));
    }
    let mut last_family = "";
    for tunable in tuning.changes_from(&Tuning::new(arch)) {
        let (family, field) = tunable.key.split_once('.').unwrap_or_default();
        if std::mem::replace(&mut last_family, family) != family {
            text += &format!("\n[{family}]\n");
        }
        text += &format!("{field} = {}\n", tunable.value);
    }
    text
}

/// Any key may be missing. A file that says nothing of where it was measured suits every GPU.
pub fn read(text: &str, arch: &Arch) -> Result<Tuning, Unfit> {
    read_without(RETIRED, text, arch)
}

fn read_without(retired: &[&str], text: &str, arch: &Arch) -> Result<Tuning, Unfit> {
    let mut file: Table = text.parse().map_err(|error| not_toml(&error, text))?;
    match file.remove("format") {
        None | Some(Value::Integer(FORMAT)) => {}
        Some(Value::Integer(later)) if later > FORMAT => {
            let reason = format!("its `format` is {later}, which needs a later release");
            return Err(Unfit::Damaged(reason));
        }
        Some(_) => return Err(Unfit::Damaged(format!("`format` must be {FORMAT}"))),
    }
    let mut entries = Table::new();
    for (family, fields) in file {
        let Value::Table(fields) = fields else {
            let key = family.escape_debug();
            return Err(Unfit::Damaged(format!("`{key}` is in no [section]")));
        };
        let keyed = |(field, value)| (format!("{family}.{field}"), value);
        entries.extend(fields.into_iter().map(keyed));
    }
    let mut mismatch = None;
    for (field, own, unfit) in conditions(arch) {
        let key = format!("{MACHINE}.{field}");
        match entries.remove(&key).zip(own) {
            Some((given, own)) if !given.same_type(&own) => {
                return Err(Unfit::Damaged(format!(
                    "`{key}` must be a value like {own}"
                )))
            }
            Some((given, own)) if given != own => {
                let given = given
                    .as_str()
                    .map_or(given.to_string(), |s| format!("{s:?}"));
                mismatch.get_or_insert(unfit(format!("`{key}` is {given}, and here {own}")));
            }
            _ => {}
        }
    }
    let mut tuning = Tuning::new(arch);
    for (key, value) in entries
        .iter()
        .filter(|(key, _)| !retired.contains(&key.as_str()))
    {
        tuning.set(key, value).map_err(Unfit::Damaged)?;
    }
    mismatch.map_or(Ok(tuning), Err)
}

/// In one line, where the parser's own message takes several.
fn not_toml(error: &toml::de::Error, text: &str) -> Unfit {
    let start = error.span().map_or(0, |span| span.start);
    let line = 1 + text.bytes().take(start).filter(|&b| b == b'\n').count();
    let message = match error.message() {
        "" => "it has a stray control character, such as a CR with no LF".into(),
        message => message.replace(char::is_control, " "),
    };
    Unfit::Damaged(format!("line {line} is not TOML: {message}"))
}

#[cfg(test)]
mod tests;
