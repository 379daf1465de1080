//! The filter `tojson`, which in Transformers is Python's `json.dumps`, with its spaces.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};
use std::ops::RangeInclusive;

/// Unicode keeps these for a program's own use.
pub const MARKS: RangeInclusive<char> = '\u{fdd0}'..='\u{fdef}';
const MAX_DEPTH: usize = 100;

struct Style {
    ascii: bool,
    sorted: bool,
    indent: Option<usize>,
    comma: String,
    colon: String,
}

pub fn dumps(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let (comma, colon) = match separators.as_deref() {
        Some([comma, colon]) => (&**comma, &**colon),
        Some(_) => return Err(invalid("separators must be a pair")),
        None if indent.is_some() => (",", ": "),
        None => (", ", ": "),
    };
    let style = Style {
        ascii: options
            .get::<Option<bool>>("ensure_ascii")?
            .unwrap_or_default(),
        sorted: options
            .get::<Option<bool>>("sort_keys")?
            .unwrap_or_default(),
        indent,
        comma: comma.to_owned(),
        colon: colon.to_owned(),
    };
    options.assert_all_used()?;
    style.text(value, 0)
}

impl Style {
    fn text(&self, value: &Value, depth: usize) -> Result<String, Error> {
        if depth > MAX_DEPTH {
            return Err(invalid("the value is nested too deeply"));
        }
        let items: Vec<String> = match value.kind() {
            ValueKind::Map => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.sorted {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let item = self.text(&value.get_item(key)?, depth + 1)?;
                    Ok(self.scalar(&key.to_string().into())? + &self.colon + &item)
                };
                keys.iter().map(entry).collect::<Result<_, Error>>()?
            }
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.text(&item, depth + 1));
                items.collect::<Result<_, _>>()?
            }
            ValueKind::Undefined => return Err(invalid("the value is undefined")),
            _ => return self.scalar(value),
        };
        let line = |depth: usize| match self.indent {
            Some(width) if !items.is_empty() => {
                format!("\n{}", " ".repeat(width.min(1 << 10) * depth))
            }
            _ => String::new(),
        };
        let items = items.join(&(self.comma.clone() + &line(depth + 1)));
        let (open, close) = if value.kind() == ValueKind::Map {
            ('{', '}')
        } else {
            ('[', ']')
        };
        Ok(format!(
            "{open}{}{items}{}{close}",
            line(depth + 1),
            line(depth)
        ))
    }

    fn scalar(&self, value: &Value) -> Result<String, Error> {
        let json = serde_json::to_string(value).map_err(|error| invalid(&error.to_string()))?;
        let mut text = String::new();
        for c in json.chars() {
            if !self.ascii || c.is_ascii() || MARKS.contains(&c) {
                text.push(c);
            } else {
                text.extend(
                    c.encode_utf16(&mut [0; 2])
                        .iter()
                        .map(|unit| format!("\\u{unit:04x}")),
                );
            }
        }
        Ok(text)
    }
}

fn invalid(cause: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("tojson: {cause}"))
}
