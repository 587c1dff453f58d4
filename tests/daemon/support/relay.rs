use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

/// A way to a server on loopback, which can be cut and restored.
pub(crate) struct Relay {
    port: u16,
    /// The connections through it; `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
    loses_answers: Arc<AtomicBool>,
}

impl Relay {
    pub(crate) fn to(port: u16) -> Self {
        Self::far_from(port, Duration::ZERO)
    }

    /// One that adds this much to each `round_trip`.
    pub(crate) fn far_from(port: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let open = Arc::new(Mutex::new(Some(Vec::new())));
        let (own_port, loses_answers) =
            (listener.local_addr().unwrap().port(), Arc::<AtomicBool>::default());
        let relay =
            Self { port: own_port, open: open.clone(), loses_answers: loses_answers.clone() };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (Some(open), Ok(far)) =
                    (&mut *open.lock(), TcpStream::connect(("127.0.0.1", port)))
                else {
                    continue;
                };
                for (from, to, loses) in
                    [(&near, &far, Arc::default()), (&far, &near, loses_answers.clone())]
                {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        let mut bytes = [0; 16 << 10];
                        while let Ok(count @ 1..) = from.read(&mut bytes) {
                            std::thread::sleep(round_trip / 2);
                            if !loses.load(SeqCst) && to.write_all(&bytes[..count]).is_err() {
                                break;
                            }
                        }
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

    /// From now until it is restored, nothing comes back from the server.
    pub(crate) fn lose_answers(&self) {
        self.loses_answers.store(true, SeqCst);
    }

    pub(crate) fn restore(&self) {
        self.loses_answers.store(false, SeqCst);
        *self.open.lock() = Some(Vec::new());
    }
}
