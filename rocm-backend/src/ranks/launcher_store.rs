//! A client of PyTorch's `TCPStore`. `torchrun` keeps one on `MASTER_PORT`, so rank 0 must listen on
//! another port, and leaves its number there. The wire format is that of PyTorch 2.2 and later.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const WAIT: u8 = 6;
const MAGIC: u32 = 0x3C85_F7CE;

pub struct LauncherStore(TcpStream);

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_ne_bytes(), bytes].concat()
}

impl LauncherStore {
    pub fn new(stream: TcpStream, patience: Duration) -> io::Result<Self> {
        stream.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
        let mut store = Self(stream);
        store.ask(VALIDATE, &[&MAGIC.to_ne_bytes()])?;
        Ok(store)
    }

    fn ask(&mut self, query: u8, parts: &[&[u8]]) -> io::Result<()> {
        self.0.write_all(&[&[query][..], &parts.concat()].concat())
    }

    fn read<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn set_port(&mut self, key: &str, port: u16) -> io::Result<()> {
        let parts = [key.as_bytes(), &port.to_be_bytes()].map(counted);
        self.ask(SET, &[&parts.concat()])?;
        // Setting has no reply that would show that it was understood.
        self.port(key).map(drop)
    }

    /// Waits until the key is set.
    pub fn port(&mut self, key: &str) -> io::Result<u16> {
        let key = counted(key.as_bytes());
        self.ask(WAIT, &[&1u64.to_ne_bytes(), &key])?;
        self.read::<1>()?;
        self.ask(GET, &[&key])?;
        match u64::from_ne_bytes(self.read()?) {
            2 => self.read().map(u16::from_be_bytes),
            _ => Err(io::Error::other("its answer is not a port")),
        }
    }
}
