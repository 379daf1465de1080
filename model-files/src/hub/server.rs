//! The hub's HTTP interface.

use super::cache::is_hash;
use super::settings::Hub;
use anyhow::{anyhow, bail, ensure, Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use percent_encoding::{utf8_percent_encode, AsciiSet, NON_ALPHANUMERIC};
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{mpsc, Arc};
use std::time::Duration;
use std::{fmt, thread};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

/// Of connections in a row that bring nothing.
const TRIES: usize = 3;
const REDIRECTS: usize = 5;
static NOT_IN_PATHS: AsciiSet = NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

pub struct Server {
    agent: Agent,
    endpoint: String,
    model: String,
    token: Option<String>,
    offline: bool,
    patience: Duration,
}

pub struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

pub struct Remote {
    pub commit: String,
    pub hash: String,
    name: String,
    url: String,
    /// The hub gives it for large files, which it redirects, and for those that it serves itself.
    size: Option<u64>,
}

/// The hub gave no answer about a file, or refused to.
#[derive(Debug)]
pub struct Unreachable(String);

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreachable {}

impl Server {
    pub fn new(hub: &Hub, model: &str) -> Self {
        // The other provider is a large C library, which would add minutes to every build.
        #[allow(deprecated)]
        let ciphers = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(ciphers));
        let patience = Some(hub.patience);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(patience)
            .timeout_connect(patience);
        Self {
            agent: config.build().into(),
            endpoint: hub.endpoint.trim_end_matches('/').to_owned(),
            model: model.to_owned(),
            token: hub.token.clone(),
            offline: hub.offline,
            patience: hub.patience,
        }
    }

    fn require_network(&self) -> Result<()> {
        let why = "the cache has no whole copy of it, and HF_HUB_OFFLINE is set";
        ensure!(!self.offline, Unreachable(why.into()));
        Ok(())
    }

    fn no_answer(&self, error: ureq::Error) -> Unreachable {
        Unreachable(format!("no answer from {}: {error}", self.endpoint))
    }

    pub fn list(&self, revision: &str) -> Result<Listing> {
        self.require_network()?;
        let url = format!(
            "{}/api/models/{}/revision/{revision}",
            self.endpoint, self.model
        );
        let request = self.authorized(self.agent.get(&url)).config();
        let request = request.timeout_global(Some(self.patience)).build();
        let response = request.call().map_err(|error| self.no_answer(error))?;
        ensure!(
            response.status() != StatusCode::NOT_FOUND,
            "the model does not exist"
        );
        check_status(&response)?;
        let body = response
            .into_body()
            .read_to_vec()
            .map_err(|error| self.no_answer(error))?;
        let facts: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let commit = facts["sha"].as_str().filter(|commit| is_hash(commit));
        let Some((commit, files)) = commit.zip(facts["siblings"].as_array()) else {
            bail!(
                "{} does not answer as the hub does, with a commit and its files",
                self.endpoint
            )
        };
        let names = files.iter().filter_map(|file| file["rfilename"].as_str());
        Ok(Listing {
            commit: commit.to_owned(),
            files: names.map(str::to_owned).collect(),
        })
    }

    /// `None` if the model has no such file.
    pub fn describe(&self, revision: &str, file: &str) -> Result<Option<Remote>> {
        self.require_network()?;
        let path = utf8_percent_encode(file, &NOT_IN_PATHS);
        let mut url = format!("{}/{}/resolve/{revision}/{path}", self.endpoint, self.model);
        for _ in 0..REDIRECTS {
            let request = self.authorized(self.agent.head(&url)).config();
            let request = request.max_redirects(0).timeout_global(Some(self.patience));
            let response = request
                .build()
                .call()
                .map_err(|error| self.no_answer(error))?;
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            check_status(&response)?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            // A model that was renamed.
            if let Some(path) = header("location").filter(|path| path.starts_with('/')) {
                url = format!("{}{path}", self.endpoint);
                continue;
            }
            let hash = header("x-linked-etag")
                .or(header("etag"))
                .unwrap_or_default();
            let hash = hash.trim_start_matches("W/").trim_matches('"');
            let commit = header("x-repo-commit").unwrap_or_default();
            ensure!(
                is_hash(hash) && is_hash(commit),
                "{} does not answer as the hub does, with a commit and a hash",
                self.endpoint
            );
            let own_size = header("content-length").filter(|_| response.status().is_success());
            return Ok(Some(Remote {
                commit: commit.to_owned(),
                hash: hash.to_owned(),
                name: file.to_owned(),
                size: header("x-linked-size")
                    .or(own_size)
                    .and_then(|size| size.parse().ok()),
                url,
            }));
        }
        bail!("{} redirects without end", self.endpoint)
    }

    /// Appends what `partial` lacks.
    pub fn complete(&self, remote: &Remote, partial: &mut File) -> Result<()> {
        // A plain line, because the bar is drawn on a terminal only.
        eprintln!("Downloading {}", remote.name);
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(remote.size.unwrap_or_default()).with_style(style);
        let bar = bar.with_finish(ProgressFinish::AndClear);
        let (mut fruitless, mut most) = (0, partial.metadata()?.len());
        loop {
            let error = match self.transfer(remote, partial, &bar) {
                Err(error) if error.is::<Unreachable>() => error,
                outcome => return outcome,
            };
            let length = partial.metadata()?.len();
            fruitless = if length > most { 0 } else { fruitless + 1 };
            most = most.max(length);
            if fruitless == TRIES {
                bail!("{error}. The {length} bytes so far are kept, and the next run goes on from them");
            }
        }
    }

    fn transfer(&self, remote: &Remote, partial: &mut File, bar: &ProgressBar) -> Result<()> {
        let mut length = partial.metadata()?.len();
        if remote.size.is_some_and(|size| length >= size) {
            return Ok(());
        }
        let mut request = self.authorized(self.agent.get(&remote.url));
        if length > 0 {
            request = request.header("range", format!("bytes={length}-"));
        }
        // ureq can limit a whole transfer but not a silence, so a thread does the waiting.
        let (sender, events) = mpsc::sync_channel(16);
        thread::spawn(move || {
            let send = |event| {
                sender
                    .send(Ok(event))
                    .map_err(|_| anyhow!("nobody is waiting"))
            };
            let outcome = receive(request, send);
            let _ = sender.send(outcome.map(|()| Event::End));
        });
        loop {
            let silence = |_| {
                Unreachable(format!(
                    "{} was silent for {:?}",
                    self.endpoint, self.patience
                ))
            };
            match events.recv_timeout(self.patience).map_err(silence)?? {
                Event::FromStart => {
                    partial.set_len(0)?;
                    length = 0;
                }
                Event::Bytes(bytes) => {
                    partial
                        .write_all(&bytes)
                        .context("cannot write to the cache")?;
                    length += bytes.len() as u64;
                    ensure!(
                        remote.size.is_none_or(|size| length <= size),
                        "the server sends more than the file's size"
                    );
                    bar.set_position(length);
                }
                Event::End => return Ok(()),
            }
        }
    }

    fn authorized<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.token {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }
}

enum Event {
    /// The server sends the whole file, whatever part was asked for.
    FromStart,
    Bytes(Vec<u8>),
    End,
}

fn receive(
    request: RequestBuilder<ureq::typestate::WithoutBody>,
    send: impl Fn(Event) -> Result<()>,
) -> Result<()> {
    let broken = |error: io::Error| Unreachable(format!("the connection failed: {error}"));
    let response = request.call().map_err(|error| broken(error.into_io()))?;
    // Nothing is missing.
    if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
        return Ok(());
    }
    check_status(&response)?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        send(Event::FromStart)?;
    }
    let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 1 << 18]);
    loop {
        match body.read(&mut buffer).map_err(broken)? {
            0 => return Ok(()),
            count => send(Event::Bytes(buffer[..count].to_vec()))?,
        }
    }
}

fn check_status(response: &Response<Body>) -> Result<()> {
    let status = response.status();
    match status.as_u16() {
        ..=399 => Ok(()),
        401 | 403 => bail!(Unreachable(format!("the hub answers {status}: the model does not exist, or it needs a token in HF_TOKEN and your consent to its terms"))),
        429 | 500.. => bail!(Unreachable(format!("the hub answers {status}"))),
        _ => bail!("the hub answers {status}"),
    }
}
