//! Collects a program's output, within a bound.

use std::{
    collections::VecDeque,
    io::{ErrorKind, Read},
    sync::{Arc, mpsc},
    thread,
    time::Instant,
};

use parking_lot::Mutex;

pub struct Capture {
    kept: Arc<Mutex<Kept>>,
    closed: mpsc::Receiver<()>,
}

#[derive(Default)]
pub struct Kept {
    pub bytes: VecDeque<u8>,
    pub cut: bool,
}

impl Capture {
    /// Reads to the end, so that the program never blocks, and keeps the last `limit` bytes.
    pub fn start(mut pipe: impl Read + Send + 'static, limit: usize, on_cut: impl Fn() + Send + 'static) -> Self {
        let kept = Arc::new(Mutex::new(Kept::default()));
        let (open, closed) = mpsc::channel();
        let shared = kept.clone();
        thread::spawn(move || {
            let _open = open;
            let mut chunk = vec![0; 64 << 10];
            loop {
                let length = match pipe.read(&mut chunk) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Ok(0) | Err(_) => return,
                    Ok(length) => length,
                };
                let mut kept = shared.lock();
                kept.bytes.extend(&chunk[..length]);
                let excess = kept.bytes.len().saturating_sub(limit);
                kept.bytes.drain(..excess);
                if excess > 0 && !std::mem::replace(&mut kept.cut, true) {
                    on_cut();
                }
            }
        });
        Self { kept, closed }
    }

    /// The deadline matters only if a process has left the group and holds the pipe open.
    pub fn finish(self, deadline: Instant) -> Kept {
        let _ = self.closed.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        std::mem::take(&mut self.kept.lock())
    }
}
