//! Listening on TCP or on a Unix socket.

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io, net};

use anyhow::Context;
use limiter_store::{Author, Faults};
use socket2::{Domain, SockRef, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

/// The pause after a failed accept. Out of file descriptors, trying again at once would only spin.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Listeners {
    pub(crate) grpc: Listener,
    pub(crate) http: Option<Listener>,
    pub(crate) console: Option<Listener>,
    pub(crate) metrics: Option<Listener>,
}

/// One of those that take calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Port {
    Grpc,
    Http,
    Console,
}

pub(crate) struct Listener {
    socket: Socket,
    failures: Faults,
}

enum Socket {
    Tcp(TcpListener, net::SocketAddr),
    Unix(UnixListener, PathBuf),
}

/// A connection that no runtime owns yet.
pub(super) enum Accepted {
    Tcp(net::TcpStream, net::SocketAddr),
    Unix(UnixStream),
}

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Accepted {
    pub(super) fn descriptor(&self) -> RawFd {
        match self {
            Self::Tcp(it, _) => it.as_raw_fd(),
            Self::Unix(it) => it.as_raw_fd(),
        }
    }

    /// Puts the connection on the calling thread's runtime.
    pub(super) fn register(self) -> io::Result<(Box<dyn Io>, Author)> {
        use tokio::net::{TcpStream, UnixStream};
        Ok(match self {
            Self::Tcp(it, peer) => {
                (Box::new(TcpStream::from_std(it)?), Author::new(&peer.to_string()))
            }
            Self::Unix(it) => (Box::new(UnixStream::from_std(it)?), Author::new("unix")),
        })
    }
}

impl Listener {
    /// Binds `HOST:PORT`, `:PORT` or `unix:PATH`.
    pub(crate) async fn bind(address: &str) -> anyhow::Result<Self> {
        let socket = match address.strip_prefix("unix:") {
            Some(path) => bind_unix(Path::new(path.strip_prefix("//").unwrap_or(path))),
            None if let Some(Ok(port)) = address.strip_prefix(':').map(str::parse) => {
                bind_everywhere(port)
            }
            None => TcpListener::bind(address).await.and_then(tcp),
        };
        let socket = socket.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { socket, failures: Faults::default() })
    }

    pub(super) fn from_std(listener: net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { socket: tcp(TcpListener::from_std(listener)?)?, failures: Faults::default() })
    }

    /// Whether only this machine can connect.
    pub(crate) fn is_local(&self) -> bool {
        match &self.socket {
            Socket::Tcp(_, address) => address.ip().to_canonical().is_loopback(),
            Socket::Unix(..) => true,
        }
    }

    pub(super) async fn accept(&self) -> Accepted {
        loop {
            match self.try_accept().await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    self.failures.report(format_args!("cannot accept on {self}: {error}"))
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn try_accept(&self) -> io::Result<Accepted> {
        match &self.socket {
            Socket::Tcp(listener, _) => {
                let (stream, mut peer) = listener.accept().await?;
                peer.set_ip(peer.ip().to_canonical());
                // It fails only if the peer has gone, which the first read will show.
                _ = stream.set_nodelay(true);
                Ok(Accepted::Tcp(stream.into_std()?, peer))
            }
            Socket::Unix(listener, _) => Ok(Accepted::Unix(listener.accept().await?.0.into_std()?)),
        }
    }
}

fn tcp(listener: TcpListener) -> io::Result<Socket> {
    // The usual backlog of 128 drops connections when a deploy makes them all at once, and each
    // then waits a second. This asks for the most that the system allows.
    SockRef::from(&listener).listen(i32::MAX)?;
    listener.local_addr().map(|address| Socket::Tcp(listener, address))
}

/// Listens on every address of both families, or on those of IPv4 if the machine has no IPv6.
fn bind_everywhere(port: u16) -> io::Result<Socket> {
    let (socket, address) = match socket2::Socket::new(Domain::IPV6, Type::STREAM, None) {
        Ok(socket) => {
            socket.set_only_v6(false).map(|()| (socket, net::Ipv6Addr::UNSPECIFIED.into()))?
        }
        Err(_) => (
            socket2::Socket::new(Domain::IPV4, Type::STREAM, None)?,
            net::Ipv4Addr::UNSPECIFIED.into(),
        ),
    };
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&net::SocketAddr::new(address, port).into())?;
    socket.listen(1)?;
    tcp(TcpListener::from_std(socket.into())?)
}

/// Takes over a socket that a killed daemon left behind, but never a live one or another file.
fn bind_unix(path: &Path) -> io::Result<Socket> {
    let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(refused) {
        fs::remove_file(path)?;
    }
    Ok(Socket::Unix(UnixListener::bind(path)?, path.into()))
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Socket::Unix(_, path) = &self.socket {
            _ = fs::remove_file(path);
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Socket::Tcp(_, address) => address.fmt(f),
            Socket::Unix(_, path) => write!(f, "unix:{}", path.display()),
        }
    }
}
