//! A proxy whose connections can go silent without closing, as behind a firewall that forgot them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::TestStore;

/// Stands in front of a store's server.
pub struct Proxy {
    url: String,
    /// Connections made in an earlier era carry nothing.
    era: Arc<AtomicU32>,
}

impl Proxy {
    /// Starts it. It runs until the process ends.
    pub fn new(store: &TestStore) -> Self {
        let (listener, port, era) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), store.port(), Arc::<AtomicU32>::default());
        let proxy = Self {
            url: store
                .url()
                .replace(&format!(":{port}"), &format!(":{}", listener.local_addr().unwrap().port())),
            era: era.clone(),
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                for (from, to) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    let (era, born) = (era.clone(), era.load(Ordering::SeqCst));
                    std::thread::spawn(move || carry(from, to, || era.load(Ordering::SeqCst) == born));
                }
            }
        });
        proxy
    }

    /// The store's URL by way of the proxy.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// From now on, what is sent on the connections that are open goes nowhere.
    pub fn silence(&self) {
        self.era.fetch_add(1, Ordering::SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, is_live: impl Fn() -> bool) {
    let mut chunk = vec![0; 1 << 16];
    let _ = to.set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut chunk) {
        if is_live() && to.write_all(&chunk[..count]).is_err() {
            break;
        }
    }
    if is_live() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
