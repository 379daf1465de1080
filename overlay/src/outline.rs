//! Names the item that each line of a file belongs to, for the headers of hunks.
//!
//! Upstream's code is laid out by rustfmt, so indentation shows the nesting. A parser would add to
//! the build of every program that uses these crates.

const ITEMS: [&str; 11] = [
    "const",
    "enum",
    "fn",
    "impl",
    "macro_rules!",
    "mod",
    "static",
    "struct",
    "trait",
    "type",
    "use",
];
const QUALIFIERS: [&str; 6] = [
    "pub",
    "pub(crate)",
    "pub(super)",
    "async",
    "unsafe",
    "const",
];

/// A name for each line, such as `impl Storage > fn affine`. It is empty outside every item.
pub(crate) fn names(path: &str, text: &str) -> Vec<String> {
    match path.rsplit('.').next() {
        Some("rs") => rust_items(text),
        Some("toml") => toml_tables(text),
        _ => vec![String::new(); text.lines().count()],
    }
}

fn rust_items(text: &str) -> Vec<String> {
    let mut open: Vec<(usize, String)> = Vec::new();
    let mut names = Vec::new();
    for (number, line) in text.lines().enumerate() {
        let code = line.trim_start();
        // Blank lines, comments and attributes go with the code that follows them.
        if code.is_empty() || code.starts_with("//") || code.starts_with("#[") {
            continue;
        }
        let indent = line.len() - code.len();
        let continues = code.starts_with([')', ']', '>', '{', '}']) || code == "where";
        open.retain(|(outer, _)| *outer < indent || *outer == indent && continues);
        open.extend(item(code).map(|name| (indent, name)));
        let path: Vec<&str> = open.iter().map(|(_, name)| name.as_str()).collect();
        names.resize(number + 1, path.join(" > "));
    }
    names.resize(text.lines().count(), String::new());
    names
}

/// The kind and name of the item that starts on this line.
fn item(code: &str) -> Option<String> {
    let code = without_generics(code);
    let words: Vec<&str> = code.split_whitespace().collect();
    let start = words.iter().position(|word| !QUALIFIERS.contains(word))?;
    let is_constant = start > 0 && words[start - 1] == "const" && words[start] != "fn";
    let (kind, rest) = words[start - usize::from(is_constant)..].split_first()?;
    let rest = rest.join(" ");
    let name = match *kind {
        "use" => "",
        "impl" => rest.split('{').next()?,
        _ => rest.split(['(', ':', ';', ' ']).next()?,
    };
    let name = format!("{kind} {name}");
    ITEMS.contains(kind).then(|| name.trim_end().to_owned())
}

fn without_generics(code: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |character: &char| {
        depth += usize::from(*character == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*character == '>'));
        is_outside
    };
    code.chars().filter(is_outside).collect()
}

fn toml_tables(text: &str) -> Vec<String> {
    let mut table = "";
    let name = |line| {
        if str::starts_with(line, '[') {
            table = line;
        }
        table.to_owned()
    };
    text.lines().map(name).collect()
}
