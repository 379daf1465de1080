//! Takes what names the user out of text that is meant for pasting into a bug report.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

/// With `~` for the home folder, and `USER` and `HOST` for those names.
pub fn anonymous(text: &str) -> String {
    static PRIVATE: LazyLock<Vec<(String, &str)>> = LazyLock::new(|| {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let users = ["USER", "LOGNAME", "SUDO_USER"].map(|name| env::var(name).unwrap_or_default());
        private_words(env::home_dir(), &users, host.trim())
    });
    replace_words(text, &PRIVATE)
}

/// The longest first, as one may hold another.
fn private_words(
    home: Option<PathBuf>,
    users: &[String],
    host: &str,
) -> Vec<(String, &'static str)> {
    let real_home = home.as_ref().and_then(|home| home.canonicalize().ok());
    let mut words = Vec::new();
    for home in home.into_iter().chain(real_home) {
        let path = home.to_string_lossy();
        let path = path.trim_end_matches('/');
        words.extend([(path.to_owned(), "~")]);
        words.extend(
            path.strip_prefix("/home/")
                .map(|user| (user.into(), "USER")),
        );
    }
    words.extend(users.iter().map(|user| (user.clone(), "USER")));
    let machine = host.split('.').next().unwrap_or_default();
    words.extend([host, machine].map(|name| (name.into(), "HOST")));
    words.retain(|(word, _)| !["", "root", "localhost"].contains(&word.as_str()));
    words.sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
    words
}

fn replace_words(text: &str, words: &[(String, &str)]) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(next) = rest.chars().next() {
        let is_start = !result.ends_with(char::is_alphanumeric);
        let found = words.iter().filter(|_| is_start).find_map(|(word, mask)| {
            let after = rest.strip_prefix(word.as_str())?;
            (!after.starts_with(char::is_alphanumeric)).then_some((*mask, after))
        });
        let (kept, after) = found.unwrap_or_else(|| rest.split_at(next.len_utf8()));
        result += kept;
        rest = after;
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_and_longer_words_stay() {
        let words = private_words(Some("/home/al/".into()), &["bo".into()], "pc.lab.example");
        let text = "/home/al/venv /home/alt /data/al-rocm: all of bo's on pc, pc.lab.example, pcie";
        assert_eq!(
            replace_words(text, &words),
            "~/venv /home/alt /data/USER-rocm: all of USER's on HOST, HOST, pcie"
        );
        let words = private_words(Some("/".into()), &[String::new()], "");
        assert_eq!(replace_words("/opt/rocm", &words), "/opt/rocm");
    }
}
