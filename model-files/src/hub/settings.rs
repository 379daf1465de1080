//! Which server to ask, and where to keep what it gives.

use anyhow::{Context, Result};
use std::env;
use std::path::PathBuf;
use std::time::Duration;

pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// How long the server may be silent.
    pub patience: Duration,
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let cache = path("HF_HUB_CACHE").or_else(|| Some(home.as_ref()?.join("hub")));
        let token_file = path("HF_TOKEN_PATH").or_else(|| Some(home?.join("token")));
        let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(token_file?).ok());
        let seconds =
            variable("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(30), |text| text.parse::<u32>());
        let seconds =
            seconds.context("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds")?;
        let offline = variable("HF_HUB_OFFLINE")
            .unwrap_or_default()
            .to_lowercase();
        Ok(Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            cache: cache.context("there is no home folder for downloads: set HF_HOME")?,
            token: token.map(|token| token.trim().to_owned()),
            offline: ["1", "on", "true", "yes"].contains(&&*offline),
            patience: Duration::from_secs(seconds.into()),
        })
    }
}
