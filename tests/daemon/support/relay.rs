use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

/// A way to a server on loopback, which can be cut and restored.
pub(crate) struct Relay {
    port: u16,
    /// The connections through it; `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub(crate) fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let open = Arc::new(Mutex::new(Some(Vec::new())));
        let relay = Self { port: listener.local_addr().unwrap().port(), open: open.clone() };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (Some(open), Ok(far)) =
                    (&mut *open.lock(), TcpStream::connect(("127.0.0.1", port)))
                else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        _ = std::io::copy(&mut from, &mut to);
                        to.shutdown(Shutdown::Write)
                    });
                }
                open.extend([near, far]);
            }
        });
        relay
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// How many have been made through it since it was last restored.
    pub(crate) fn connections(&self) -> usize {
        self.open.lock().as_ref().map_or(0, |it| it.len() / 2)
    }

    pub(crate) fn cut(&self) {
        self.open
            .lock()
            .take()
            .into_iter()
            .flatten()
            .for_each(|it| _ = it.shutdown(Shutdown::Both));
    }

    pub(crate) fn restore(&self) {
        *self.open.lock() = Some(Vec::new());
    }
}
