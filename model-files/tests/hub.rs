//! Downloads from a hub of the test's own, which misbehaves on request.

use anyhow::Result;
use model_files::hub::Hub;
use sha2::Digest;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};
use tempfile::{tempdir, TempDir};

const CONFIG: &[u8] = b"{}\n";
/// From `git hash-object`.
const CONFIG_HASH: &str = "0967ef424bce6791893e9a57bb952f80fd536e93";
const WEIGHTS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";

#[derive(Clone, Copy, Default)]
enum Fault {
    #[default]
    None,
    Damages,
    /// Each connection ends after ten bytes.
    Drops,
    /// Sends the first ten bytes, and never another.
    Stalls,
    IgnoresRanges,
}

#[derive(Default)]
struct State {
    fault: Fault,
    requests: usize,
    /// Where each request for the weights started.
    starts: Vec<usize>,
}

struct Setup {
    hub: Hub,
    state: Arc<Mutex<State>>,
    _cache: TempDir,
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let lines: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let range = lines
        .iter()
        .find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
    let mut start: usize = range.unwrap_or("0").parse()?;
    let mut state = state.lock().unwrap();
    state.requests += 1;
    let (whole, hash, fault) = if lines[0].contains("/config.json") {
        (CONFIG, CONFIG_HASH.into(), Fault::None)
    } else if lines[0].contains("/model.safetensors ") {
        (
            WEIGHTS,
            format!("{:x}", sha2::Sha256::digest(WEIGHTS)),
            state.fault,
        )
    } else {
        return Ok(write!(
            stream,
            "HTTP/1.1 404 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
        )?);
    };
    let is_get = lines[0].starts_with("GET");
    if is_get && whole == WEIGHTS {
        state.starts.push(start);
    }
    drop(state);
    if matches!(fault, Fault::IgnoresRanges) {
        start = 0;
    }
    let (status, mut body) = (if start > 0 { 206 } else { 200 }, whole[start..].to_vec());
    write!(
        stream,
        "HTTP/1.1 {status} Yes\r\nconnection: close\r\netag: \"{hash}\"\r\n"
    )?;
    write!(
        stream,
        "x-repo-commit: {}\r\ncontent-length: {}\r\n\r\n",
        "c".repeat(40),
        body.len()
    )?;
    match fault {
        _ if !is_get => return Ok(()),
        Fault::Damages => body[0] ^= 1,
        Fault::Drops => body.truncate(10),
        Fault::Stalls => body.truncate(10 - start),
        Fault::None | Fault::IgnoresRanges => {}
    }
    stream.write_all(&body)?;
    if matches!(fault, Fault::Stalls) {
        thread::sleep(Duration::from_secs(600));
    }
    Ok(())
}

impl Setup {
    fn new() -> Result<Self> {
        let (listener, cache) = (TcpListener::bind("127.0.0.1:0")?, tempdir()?);
        let hub = Hub {
            endpoint: format!("http://{}", listener.local_addr()?),
            cache: cache.path().into(),
            token: None,
            offline: false,
            patience: Duration::from_secs(2),
        };
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || serve(stream, &state));
            }
        });
        Ok(Self {
            hub,
            state,
            _cache: cache,
        })
    }

    /// The path of the weights, which must be right.
    fn download(&self, fault: Fault) -> Result<PathBuf> {
        *self.state.lock().unwrap() = State {
            fault,
            ..State::default()
        };
        let path = self.hub.download("owner/name")?.join("model.safetensors");
        assert_eq!(fs::read(&path)?, WEIGHTS);
        Ok(path)
    }

    fn assert_fails(&self, fault: Fault, says: &str) {
        let message = format!("{:#}", self.download(fault).unwrap_err());
        assert!(message.contains(says), "{message}");
    }

    fn starts(&self) -> Vec<usize> {
        self.state.lock().unwrap().starts.clone()
    }
}

#[test]
fn a_second_run_asks_nothing() -> Result<()> {
    let setup = Setup::new()?;
    setup.download(Fault::None)?;
    setup.download(Fault::Damages)?;
    assert_eq!(setup.state.lock().unwrap().requests, 0);
    Ok(())
}

#[test]
fn damaged_bytes_do_not_stay_in_the_cache() -> Result<()> {
    let setup = Setup::new()?;
    setup.assert_fails(Fault::Damages, "hash");
    let blob = setup.download(Fault::None)?.canonicalize()?;
    fs::write(&blob, "changed")?;
    setup.download(Fault::None)?;
    assert_eq!(setup.starts(), [0]);
    let mut blobs = fs::read_dir(blob.parent().unwrap())?;
    assert!(blobs.any(|entry| fs::read(entry.unwrap().path()).unwrap() == b"changed"));
    Ok(())
}

#[test]
fn a_dropped_connection_is_resumed() -> Result<()> {
    let setup = Setup::new()?;
    setup.download(Fault::Drops)?;
    assert_eq!(setup.starts(), [0, 10, 20, 30]);
    Ok(())
}

#[test]
fn a_stalled_download_ends_and_the_next_goes_on_from_it() -> Result<()> {
    for next in [Fault::None, Fault::IgnoresRanges] {
        let setup = Setup::new()?;
        setup.assert_fails(Fault::Stalls, "was silent");
        setup.download(next)?;
        assert_eq!(setup.starts(), [10]);
    }
    Ok(())
}

#[test]
fn offline_only_the_cache_serves() -> Result<()> {
    let mut setup = Setup::new()?;
    setup.hub.offline = true;
    setup.assert_fails(Fault::None, "HF_HUB_OFFLINE");
    assert_eq!(setup.state.lock().unwrap().requests, 0);
    assert!(setup
        .hub
        .download("../name")
        .unwrap_err()
        .to_string()
        .contains("OWNER/NAME"));
    Ok(())
}
