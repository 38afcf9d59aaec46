//! One listening socket, the exports behind it, and its clients.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::handshake::{self, Offer};
use super::socket::{Endpoint, Listener, Socket};
use super::tls::{ClientName, Credentials, Session};
use super::transmission::{self, Link};
use crate::disk::Disk;
use crate::error::{Explain, Result};

/// The pause after running out of descriptors or threads.
const BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// Threads for each connection.
    pub lanes: usize,
    /// How long a client may stall in the handshake, within a request, or before a reply.
    pub patience: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { connections: 128, lanes: 2, patience: Duration::from_secs(30) }
    }
}

struct Export {
    disk: Arc<dyn Disk>,
    /// If there are any, a client's certificate must bear one.
    names: Vec<ClientName>,
}

struct Client {
    socket: Arc<Socket>,
    /// `None` during the handshake.
    export: Option<u64>,
}

#[derive(Default)]
struct State {
    exports: BTreeMap<u64, Export>,
    /// By order of arrival.
    clients: BTreeMap<u64, Client>,
    credentials: Option<Credentials>,
    closed: bool,
}

struct Shared {
    listener: Listener,
    limits: Limits,
    state: Mutex<State>,
    departure: Condvar,
}

/// Dropping it disconnects every client, and waits until none of them holds a disk.
pub struct Server {
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    /// Returns once it is listening. With `credentials`, every client must use TLS.
    pub fn listen(
        endpoint: &Endpoint,
        credentials: Option<Credentials>,
        limits: Limits,
    ) -> Result<Self> {
        let (listener, state) =
            (Listener::bind(endpoint)?, State { credentials, ..State::default() });
        let shared = Shared { listener, limits, state: state.into(), departure: Condvar::new() };
        let mut server = Self { shared: shared.into(), acceptor: None };
        let (shared, thread) = (server.shared.clone(), thread::Builder::new().name("nbd".into()));
        server.acceptor = Some(thread.spawn(move || shared.accept()).cannot("start a thread")?);
        Ok(server)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.shared.listener.endpoint
    }

    /// For the connections that follow.
    pub fn renew_credentials(&self, credentials: Credentials) {
        self.shared.state.lock().credentials = Some(credentials);
    }

    /// `key` must never be used for another disk.
    pub fn add(&self, key: u64, disk: Arc<dyn Disk>, names: Vec<ClientName>) {
        self.shared.state.lock().exports.insert(key, Export { disk, names });
    }

    /// Disconnects the export's clients, and waits for what they were doing.
    pub fn remove(&self, key: u64) {
        self.shared.state.lock().exports.remove(&key);
        self.shared.disconnect(|client| client.export == Some(key));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        (state.closed, state.exports) = (true, BTreeMap::new());
        drop(state);
        self.shared.listener.close();
        if let Some(acceptor) = self.acceptor.take() {
            acceptor.join().expect("accepting does not panic");
        }
        self.shared.disconnect(|_| true);
    }
}

impl Shared {
    fn disconnect(&self, is_chosen: impl Fn(&Client) -> bool) {
        let mut state = self.state.lock();
        let chosen = state.clients.values().filter(|client| is_chosen(client));
        chosen.for_each(|client| client.socket.hang_up());
        self.departure.wait_while(&mut state, |state| state.clients.values().any(&is_chosen));
    }

    fn accept(self: Arc<Self>) {
        for id in 0.. {
            let socket = self.listener.accept(self.limits.patience);
            if self.state.lock().closed {
                return;
            }
            if let Err(error) = socket.and_then(|socket| self.admit(id, socket.into())) {
                tracing::warn!(%error, "cannot take an NBD client");
                thread::sleep(BACKOFF);
            }
        }
    }

    fn admit(self: &Arc<Self>, id: u64, socket: Arc<Socket>) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.clients.len() >= self.limits.connections {
            // Peers that never finish the handshake must not keep real clients out.
            let oldest = state.clients.iter().find(|(_, client)| client.export.is_none());
            let oldest = oldest.map(|(&id, _)| id).and_then(|id| state.clients.remove(&id));
            oldest.ok_or_else(|| io::Error::other("too many connections"))?.socket.hang_up();
        }
        let (shared, client) = (self.clone(), Client { socket: socket.clone(), export: None });
        thread::Builder::new().name("nbd".into()).spawn(move || {
            if let Err(error) = shared.converse(id, &socket) {
                tracing::debug!(%error, "an NBD connection ended early");
            }
            shared.state.lock().clients.remove(&id);
            shared.departure.notify_all();
        })?;
        state.clients.insert(id, client);
        Ok(())
    }

    fn converse(&self, id: u64, socket: &Socket) -> io::Result<()> {
        let (mut input, mut output) = (socket, socket);
        let flags = handshake::greet(&mut input, &mut output)?;
        let credentials = self.state.lock().credentials.clone();
        let Some(credentials) = credentials else {
            return self.serve(id, socket, None, flags, (&mut input, &mut output));
        };
        if !handshake::await_tls(&mut input, &mut output)? {
            return Ok(());
        }
        let session = credentials.accept(socket)?;
        let (mut input, mut output) = session.halves();
        self.serve(id, socket, Some(&session), flags, (&mut input, &mut output))?;
        output.close();
        Ok(())
    }

    fn serve(
        &self,
        id: u64,
        socket: &Socket,
        session: Option<&Session<'_>>,
        flags: u32,
        (input, output): (&mut (dyn Read + Send), &mut (dyn Write + Send)),
    ) -> io::Result<()> {
        let is_client = |name: &ClientName| session.is_some_and(|session| session.is_from(name));
        let offers = || {
            let state = self.state.lock();
            let open = state.exports.iter().filter(|(_, Export { names, .. })| {
                names.is_empty() || names.iter().any(is_client)
            });
            open.map(|(&key, export)| Offer::of(key, &*export.disk)).collect()
        };
        let terms = handshake::negotiate(input, output, flags, session.is_some(), &offers)?;
        let Some(terms) = terms else { return Ok(()) };
        let Some(disk) = self.attach(id, terms.offer.key) else { return Ok(()) };
        transmission::transmit(input, output, &*disk, &terms, self.limits.lanes, socket)
    }

    /// `None` if the export or the client was removed during the handshake.
    fn attach(&self, id: u64, key: u64) -> Option<Arc<dyn Disk>> {
        let mut state = self.state.lock();
        let disk = state.exports.get(&key)?.disk.clone();
        state.clients.get_mut(&id)?.export = Some(key);
        Some(disk)
    }
}
