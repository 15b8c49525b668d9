//! Stands between a TCP host and a target, keeps what passes, and damages it on request.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::target::Endpoint;

/// A piece of this size is sure to be mostly payload.
const LARGE_BYTES: usize = 4096;

/// Its threads last as long as the process.
#[derive(Clone)]
pub struct Proxy {
    pub endpoint: Endpoint,
    captured: Arc<Mutex<Vec<u8>>>,
    damages: Arc<AtomicBool>,
}

impl Proxy {
    pub fn new(target: Endpoint) -> Self {
        let (endpoint, (captured, damages)) = (Endpoint::new(target.transport), Default::default());
        let (proxy, listener) =
            (Self { endpoint, captured, damages }, TcpListener::bind(endpoint.address).unwrap());
        let own = proxy.clone();
        std::thread::spawn(move || {
            for host in listener.incoming().flatten() {
                let Ok(target) = TcpStream::connect(target.address) else { continue };
                own.pass(&host, &target, true);
                own.pass(&target, &host, false);
            }
        });
        proxy
    }

    /// All that has passed since the last call, in both directions.
    pub fn take_capture(&self) -> Vec<u8> {
        std::mem::take(&mut self.captured.lock().unwrap())
    }

    /// Flips a bit in the middle of the next large piece from the host.
    pub fn damage(&self) {
        self.damages.store(true, Relaxed);
    }

    fn pass(&self, from: &TcpStream, to: &TcpStream, is_from_host: bool) {
        let (own, mut from, mut to) =
            (self.clone(), from.try_clone().unwrap(), to.try_clone().unwrap());
        to.set_nodelay(true).unwrap();
        std::thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from.read(&mut bytes) {
                if is_from_host && count >= LARGE_BYTES && own.damages.swap(false, Relaxed) {
                    bytes[count / 2] ^= 1;
                }
                own.captured.lock().unwrap().extend(&bytes[..count]);
                if to.write_all(&bytes[..count]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}
