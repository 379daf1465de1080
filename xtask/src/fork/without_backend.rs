//! Takes the code that is behind the feature `rocm` out of a file that rustfmt has laid out.

const GATE: &str = r#"#[cfg(feature = "rocm")]"#;
const OTHERWISE: &str = r#"#[cfg(not(feature = "rocm"))]"#;
const ATTRIBUTE_OTHERWISE: &str = r#"#[cfg_attr(not(feature = "rocm"), allow(unused_variables))] "#;

/// `published` is upstream's form of the file, whose comments and blank lines stay.
pub fn strip(code: &str, published: &str) -> String {
    let (mut kept, mut lines) = (Vec::<&str>::new(), code.split_inclusive('\n').peekable());
    while let Some(line) = lines.next() {
        match line.trim() {
            OTHERWISE => continue,
            GATE => {}
            _ => {
                kept.push(line);
                continue;
            }
        }
        let is_own_comment =
            |line: &mut &str| line.trim().starts_with("//") && !published.contains(*line);
        while kept.pop_if(is_own_comment).is_some() {}
        let mut depth = 0;
        while let Some(line) = lines.next() {
            depth += line.matches(['(', '[', '{']).count() as isize;
            depth -= line.matches([')', ']', '}']).count() as isize;
            let goes_on = lines
                .peek()
                .is_some_and(|next| next.trim().starts_with('.'));
            if depth == 0 && line.trim_end().ends_with([';', ',', '}']) && !goes_on {
                break;
            }
        }
    }
    kept.concat()
        .replace(ATTRIBUTE_OTHERWISE, "#[allow(unused_variables)] ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_gated_statement_goes_with_its_comment() {
        let code = r#"fn f() {
    // Upstream's.
    // Ours.
    #[cfg(feature = "rocm")]
    if let Some(x) = g(
        1,
    ) {
        return x;
    }
    #[cfg(not(feature = "rocm"))]
    h()
}
"#;
        let kept = "fn f() {\n    // Upstream's.\n    h()\n}\n";
        assert_eq!(super::strip(code, "    // Upstream's.\n"), kept);
    }
}
