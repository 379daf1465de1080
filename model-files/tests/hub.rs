//! Downloads from a hub of the test's own, which misbehaves on request.

use anyhow::Result;
use model_files::hub::{Hub, Need};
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
const MAMBA: &[u8] = br#"{ "model_type": "mamba" }"#;
const WEIGHTS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const QUANTIZED: [&str; 4] = [
    "a #1-Q4_K_M.gguf",
    "big/a-Q8_0-00001-of-00002.gguf",
    "big/a-Q8_0-00002-of-00002.gguf",
    "../outside-F16.gguf",
];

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
    /// In a later commit.
    uploaded: Vec<&'static str>,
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
    let names = QUANTIZED.iter().chain(&state.uploaded);
    let names = Vec::from_iter(names.map(|name| serde_json::json!({ "rfilename": name })));
    let commit = if state.uploaded.is_empty() { "c" } else { "d" }.repeat(40);
    let listing = serde_json::json!({ "sha": commit, "siblings": names }).to_string();
    let (whole, hash, fault) = if lines[0].contains("/api/models/owner/") {
        (listing.as_bytes(), String::new(), Fault::None)
    } else if lines[0].contains("/mamba/") && lines[0].contains("/config.json") {
        (
            MAMBA,
            format!("{:x}", sha2::Sha256::digest(MAMBA)),
            Fault::None,
        )
    } else if !lines[0].contains("/gguf/") && lines[0].contains("/config.json") {
        (CONFIG, CONFIG_HASH.into(), Fault::None)
    } else if (lines[0].contains("/model.safetensors ") && !lines[0].contains("/configured/"))
        || lines[0].contains(".gguf HTTP")
    {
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
        let path = self
            .hub
            .download("owner/name", Need::Any)?
            .join("model.safetensors");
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
        .download("../name", Need::Any)
        .unwrap_err()
        .to_string()
        .contains("OWNER/NAME"));
    Ok(())
}

#[test]
fn a_tag_names_a_gguf_file_which_then_needs_no_network() -> Result<()> {
    let mut setup = Setup::new()?;
    let missing = format!(
        "{:#}",
        setup.hub.download("owner/gguf:F16", Need::Any).unwrap_err()
    );
    assert!(missing.contains("no GGUF file has the tag F16") && missing.contains(QUANTIZED[0]));
    for offline in [false, true] {
        setup.hub.offline = offline;
        for name in [
            "owner/gguf:Q4_K_M",
            "hf.co/owner/gguf:q4_k_m",
            "owner/gguf",
            "owner/configured",
        ] {
            let file = setup.hub.download(name, Need::Any)?;
            assert!(file.ends_with(QUANTIZED[0]) && fs::read(file)? == WEIGHTS);
        }
        let first = setup.hub.download("owner/gguf:Q8_0", Need::Any)?;
        assert!(first.ends_with(QUANTIZED[1]));
        assert!(first.with_file_name("a-Q8_0-00002-of-00002.gguf").exists());
    }
    Ok(())
}

#[test]
fn a_tag_is_held_to_all_the_files_that_the_model_has_now() -> Result<()> {
    let setup = Setup::new()?;
    setup.hub.download("owner/gguf", Need::Decoder)?;
    setup.state.lock().unwrap().uploaded = vec!["a-Q2_K.gguf", "a-UD-Q2_K.gguf"];
    setup.hub.download("owner/gguf:UD-Q2_K", Need::Decoder)?;
    let error = setup
        .hub
        .download("owner/gguf:Q2_K", Need::Decoder)
        .unwrap_err();
    assert!(error.to_string().contains("fits several files"), "{error}");
    Ok(())
}

#[test]
fn a_model_that_cannot_serve_is_refused_before_its_weights() -> Result<()> {
    let setup = Setup::new()?;
    for (name, says) in [
        ("owner/mamba", "`mamba` is not supported"),
        ("owner/gguf:Q8_0", "a tag names a GGUF file"),
        ("owner/configured", "no weights in the safetensors format"),
    ] {
        let error = setup.hub.download(name, Need::DecoderFolder).unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
    }
    assert!(setup.state.lock().unwrap().starts.is_empty());
    Ok(())
}
