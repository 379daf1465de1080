//! Picks the files of one quantization among a model's, by a tag such as `Q4_K_M`.

use anyhow::{bail, Result};
use regex::Regex;
use std::collections::BTreeMap;

/// The first is the one to open. `None` if no file has the tag.
pub fn files_of(tag: &str, all: &[String]) -> Result<Option<Vec<String>>> {
    let part = Regex::new(r"-\d{5}-of-(\d{5})\.gguf$")?;
    let tagged = Regex::new(&format!("(?i)(^|[-./_]){}($|[-./])", regex::escape(tag)))?;
    // The files of each model, by its name. A whole file beats the same one in parts.
    let mut models = BTreeMap::new();
    for file in models_among(all).filter(|file| tagged.is_match(file)) {
        let Some(found) = part.captures(file) else {
            models.insert(file.trim_end_matches(".gguf"), vec![file.clone()]);
            continue;
        };
        let (name, count) = (
            &file[..file.len() - found[0].len()],
            found[1].parse::<u32>()?,
        );
        let parts = (1..=count.max(1)).map(|index| format!("{name}-{index:05}-of-{count:05}.gguf"));
        models.entry(name).or_insert_with(|| parts.collect());
    }
    if let Some(named) = models.get(tag.trim_end_matches(".gguf")) {
        return Ok(Some(named.clone()));
    }
    if models.len() > 1 {
        let names = Vec::from_iter(models.into_keys()).join(", ");
        bail!("{tag} fits several files, so put one of these after the colon: {names}")
    }
    Ok(models.into_values().next())
}

/// The others hold a vision encoder or an imatrix.
pub fn models_among(all: &[String]) -> impl Iterator<Item = &String> {
    all.iter().filter(|file| {
        file.ends_with(".gguf") && !file.contains("mmproj") && !file.ends_with("imatrix.gguf")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_picks_one_model() {
        let all = [
            "README.md",
            "m-Q4_K_M.gguf",
            "m-Q4_K_M-00001-of-00002.gguf",
            "m-Q4_K_S.gguf",
            "m-IQ4_XS.gguf",
            "m-BF16.gguf",
            "m.f16.gguf",
            "mmproj-F16.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
            "m-Q2_K.gguf",
            "m-UD-Q2_K.gguf",
        ]
        .map(String::from);
        let picks = |tag| files_of(tag, &all).unwrap().unwrap_or_default().join(" ");
        assert_eq!(picks("q4_k_m"), "m-Q4_K_M.gguf");
        assert_eq!(picks("F16"), "m.f16.gguf");
        assert_eq!(picks("m-Q2_K.gguf"), "m-Q2_K.gguf");
        assert_eq!(
            picks("Q8_0"),
            "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf"
        );
        assert_eq!([picks("Q4_K"), picks("Q4_XS")], ["", ""]);
        let error = files_of("Q2_K", &all).unwrap_err().to_string();
        assert!(error.ends_with("m-Q2_K, m-UD-Q2_K"), "{error}");
    }
}
