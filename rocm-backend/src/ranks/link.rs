//! A socket that carries lines of JSON.

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::Serialize;
use socket2::{Domain, Socket, Type};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

const MAX_LINE: u64 = 1 << 20;
/// The other end always reads, so a write waits only if that has stopped.
const WRITE_PATIENCE: Duration = Duration::from_secs(10);

/// One thread may send while another receives.
pub struct Link {
    socket: Arc<Socket>,
    inbox: Mutex<BufReader<Reader>>,
}

/// A clone of the socket would double the files that rank 0 has open.
struct Reader(Arc<Socket>);

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(into)
    }
}

impl Link {
    fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        socket.set_write_timeout(Some(WRITE_PATIENCE))?;
        let socket = Arc::new(socket);
        let inbox = Mutex::new(BufReader::new(Reader(socket.clone())));
        Ok(Self { socket, inbox })
    }

    pub fn over(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Self::new(stream.into())
    }

    /// Both ends, for ranks of one process. They have no address.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM, None)?;
        Ok((Self::new(one)?, Self::new(other)?))
    }

    pub fn send(&self, messages: &[impl Serialize]) -> io::Result<()> {
        let mut text = Vec::new();
        for message in messages {
            serde_json::to_writer(&mut text, message)?;
            text.push(b'\n');
        }
        let mut rest = &text[..];
        while !rest.is_empty() {
            // The program may not ignore SIGPIPE.
            match self.socket.send_with_flags(rest, libc::MSG_NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut line = Vec::new();
        let inbox = &mut *self.inbox.lock();
        match inbox.take(MAX_LINE).read_until(b'\n', &mut line)? {
            0 => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the connection was closed",
            )),
            _ => Ok(serde_json::from_slice(&line)?),
        }
    }

    pub fn receive_within<T: DeserializeOwned>(&self, patience: Duration) -> io::Result<T> {
        let patience = patience.max(Duration::from_millis(1));
        self.socket.set_read_timeout(Some(patience))?;
        let message = self.receive()?;
        self.socket.set_read_timeout(None)?;
        Ok(message)
    }

    /// Whether a whole message has already been read from the socket.
    pub fn has_more(&self) -> bool {
        self.inbox.lock().buffer().contains(&b'\n')
    }

    /// What was sent still arrives, and `receive` fails at both ends.
    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
