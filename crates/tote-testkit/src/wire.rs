//! The network between a machine and an sshd: it counts bytes, and can be slow or fall silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::Sshd;

pub struct Wire {
    /// For `ssh -p`.
    pub port: u16,
    /// What follows `tote machine add NAME` to reach the sshd this way.
    pub arguments: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// In each direction. Zero for no limit.
    bits_per_second: AtomicU64,
    bytes: AtomicU64,
    connections: AtomicU64,
    /// So many of the first connections pass nothing, and never close.
    silenced: AtomicU64,
}

impl Wire {
    pub fn to(sshd: &Sshd) -> Wire {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let far_port = sshd.port;
        let shared = Arc::<Shared>::default();
        let wire = Wire {
            port,
            arguments: format!("{} -p {port}", sshd.arguments),
            shared: shared.clone(),
        };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", far_port)) else { continue };
                let number = shared.connections.fetch_add(1, SeqCst);
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let from = from.try_clone().unwrap();
                    let to = to.try_clone().unwrap();
                    let shared = shared.clone();
                    std::thread::spawn(move || shared.relay(number, from, to));
                }
            }
        });
        wire
    }

    pub fn limit_to_mbit(&self, rate: u64) {
        self.shared.bits_per_second.store(rate * 1_000_000, SeqCst);
    }

    /// Both directions together, so far.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(SeqCst)
    }

    /// As a change of network does to the connections that are open.
    pub fn silence(&self) {
        self.shared.silenced.store(self.shared.connections.load(SeqCst), SeqCst);
    }
}

impl Shared {
    fn relay(&self, number: u64, mut from: TcpStream, mut to: TcpStream) {
        to.set_nodelay(true).unwrap();
        let mut buffer = vec![0; 32 << 10];
        let mut free_at = Instant::now();
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            while number < self.silenced.load(SeqCst) {
                std::thread::park();
            }
            if let Some(nanos) =
                (count as u64 * 8_000_000_000).checked_div(self.bits_per_second.load(SeqCst))
            {
                // A sleep that ran over is made up for.
                free_at = free_at.max(Instant::now() - Duration::from_millis(5))
                    + Duration::from_nanos(nanos);
                std::thread::sleep(free_at.saturating_duration_since(Instant::now()));
            }
            self.bytes.fetch_add(count as u64, SeqCst);
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}
