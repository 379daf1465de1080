//! Reads a file of text or JSONL.

use anyhow::{bail, ensure, Context, Result};
use model_files::chat::Message;
use serde_json::{Map, Value};
use std::fs;
use std::path::Path;

/// A tokenizer takes a hundred times a text's size in memory, so it gets about this much at once.
const SECTION_BYTES: usize = 1 << 18;
/// A conversation is rendered up to each of its answers, which takes the square of its length.
const MAX_MESSAGES: usize = 1000;
const JSON_EXTENSIONS: [&str; 3] = ["jsonl", "ndjson", "json"];
const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];

#[derive(Debug, PartialEq)]
pub(super) enum Record {
    Text(String),
    Completion { prompt: String, completion: String },
    Messages(Vec<Message>),
}

pub struct DataFile {
    pub name: String,
    pub is_jsonl: bool,
    /// Each with the number of its line.
    pub(super) records: Vec<(usize, Record)>,
}

impl DataFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
        Self::parse(&name, &bytes)
    }

    /// For a first try.
    pub fn built_in() -> Result<Self> {
        Self::parse("the built-in examples", include_bytes!("default.jsonl"))
    }

    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let text = decode(bytes).with_context(|| name.to_owned())?;
        // Files that were joined keep each one's byte order mark.
        let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}')));
        let mut lines = lines
            .skip_while(|(_, line)| line.trim().is_empty())
            .peekable();
        let (_, first) = lines.peek().with_context(|| format!("{name} is empty"))?;
        let extension = Path::new(name).extension().unwrap_or_default();
        let is_jsonl = JSON_EXTENSIONS
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
            || first
                .chars()
                .filter(|c| !c.is_whitespace())
                .take(2)
                .eq(['{', '"']);
        let mut file = Self {
            name: name.to_owned(),
            is_jsonl,
            records: Vec::new(),
        };
        if !is_jsonl {
            file.records = sections(lines);
            return Ok(file);
        }
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let record = record(line).with_context(|| file.place(number))?;
            file.records.push((number, record));
        }
        Ok(file)
    }

    pub(super) fn place(&self, line: usize) -> String {
        format!("{}, line {line}", self.name)
    }
}

/// With every line ending as `\n`.
fn decode(bytes: &[u8]) -> Result<String> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // UTF-16 with no byte order mark can be valid UTF-8, full of zeros.
    let readable = valid.split('\0').next().unwrap_or_default();
    let text = readable.replace("\r\n", "\n").replace('\r', "\n");
    ensure!(
        readable.len() == bytes.len(),
        "line {} is not UTF-8 text, or has a zero byte. If the file is in UTF-16 or a Windows code page, save it as UTF-8",
        text.split('\n').count()
    );
    Ok(text)
}

fn sections<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Vec<(usize, Record)> {
    let mut sections: Vec<(usize, String)> = Vec::new();
    for (number, line) in lines {
        match sections.last_mut() {
            Some((_, text)) if text.len() < SECTION_BYTES => text.extend(["\n", line]),
            _ if line.trim().is_empty() => {}
            _ => sections.push((number, line.to_owned())),
        }
    }
    let record = |(number, text): (usize, String)| (number, Record::Text(text.trim_end().into()));
    sections.into_iter().map(record).collect()
}

fn record(line: &str) -> Result<Record> {
    const RULE: &str = "each line must be one JSON object";
    let fields = match serde_json::from_str(line) {
        Ok(Value::Object(fields)) => present(fields),
        Ok(_) => bail!(RULE),
        Err(error) => {
            // The parser saw one line, so its own count of lines would mislead.
            let cause = error.to_string().replace(" at line 1 column", " at column");
            bail!("{RULE}: {cause}")
        }
    };
    let has = |key| fields.contains_key(key);
    ensure!(!has("tools"), "`tools` is not supported");
    match (has("text"), has("messages"), has("completion")) {
        (true, false, false) if !has("prompt") => Ok(Record::Text(filled(&fields, "text")?)),
        (false, true, false) => messages(&fields["messages"]).map(Record::Messages),
        (false, false, true) => Ok(Record::Completion {
            prompt: string(&fields, "prompt")?,
            completion: filled(&fields, "completion")?,
        }),
        _ => bail!(
            "it must have just one of `text`, `messages`, or `prompt` with `completion`, and has {:?}",
            Vec::from_iter(fields.keys())
        ),
    }
}

fn messages(list: &Value) -> Result<Vec<Message>> {
    let list = list.as_array().context("`messages` is not a list")?;
    ensure!(
        list.len() <= MAX_MESSAGES,
        "it has more than {MAX_MESSAGES} messages"
    );
    let numbered = (1..).zip(list);
    let messages =
        numbered.map(|(number, one)| message(one).with_context(|| format!("message {number}")));
    let messages = messages.collect::<Result<Vec<_>>>()?;
    match messages.iter().position(|one| one.role == "assistant") {
        None => bail!("no message is the assistant's, so there is nothing to learn"),
        Some(0) => bail!("the first message is the assistant's, so it answers nothing"),
        Some(_) => Ok(messages),
    }
}

fn message(message: &Value) -> Result<Message> {
    let fields = present(message.as_object().context("it is not an object")?.clone());
    let role = string(&fields, "role")?;
    ensure!(
        ROLES.contains(&&*role),
        "the role is {role:?}, and must be one of {ROLES:?}"
    );
    // Such as `tool_calls` or `weight`, without which it would teach something else.
    if let Some(key) = fields.keys().find(|&key| key != "role" && key != "content") {
        bail!("{key:?} is not supported")
    }
    let read = if role == "assistant" { filled } else { string };
    let content = read(&fields, "content")?;
    Ok(Message { role, content })
}

/// Tables that are exported as JSON have a null for each field that a row lacks.
fn present(mut fields: Map<String, Value>) -> Map<String, Value> {
    fields.retain(|_, value| !value.is_null());
    fields
}

fn string(fields: &Map<String, Value>, key: &str) -> Result<String> {
    match fields.get(key) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(_) => bail!("`{key}` is not a string"),
        None => bail!("it has no `{key}`"),
    }
}

fn filled(fields: &Map<String, Value>, key: &str) -> Result<String> {
    let text = string(fields, key)?;
    ensure!(!text.trim().is_empty(), "`{key}` is empty");
    Ok(text)
}
