//! TLS with client certificates, as two halves that different threads can use at once.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, Read, Write};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig, ServerConnection};

use super::socket::Socket;
use crate::error::{Error, Explain, Result};

const CIPHERTEXT_BYTES: usize = 64 << 10;

/// The server's certificate, and the authority whose clients it admits.
#[derive(Clone)]
pub struct Credentials(Arc<ServerConfig>);

fn load<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let all = T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.cannot(reading(path))?;
    let found = if all.is_empty() { Err("it holds no PEM data of that kind") } else { Ok(all) };
    found.cannot(reading(path))
}

fn reading(path: &Path) -> impl Display {
    format!("use '{}'", path.display())
}

impl Credentials {
    /// Reads `ca-cert.pem`, `server-cert.pem`, `server-key.pem` and, if it exists, `ca-crl.pem`.
    pub fn load(folder: &Path) -> Result<Self> {
        let [authority, certificate, key, revoked] =
            ["ca-cert.pem", "server-cert.pem", "server-key.pem", "ca-crl.pem"]
                .map(|name| folder.join(name));
        let mut roots = RootCertStore::empty();
        for root in load(&authority)? {
            roots.add(root).cannot(reading(&authority))?;
        }
        #[allow(deprecated, reason = "it has no post-quantum key exchange, but builds far faster")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .with_crls(if revoked.exists() { load(&revoked)? } else { Vec::new() })
            .build()
            .cannot(reading(&revoked))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the provider has them")
            .with_client_cert_verifier(clients)
            .with_single_cert(load(&certificate)?, load::<PrivateKeyDer<'_>>(&key)?.remove(0))
            .cannot(format_args!("{} with its key", reading(&certificate)))?;
        // A resumed session would skip the check of the client's certificate.
        (config.session_storage, config.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Self(config.into()))
    }

    /// Runs the TLS handshake, which fails unless the authority signed the client's certificate.
    pub(super) fn accept<'a>(&self, mut socket: &'a Socket) -> io::Result<Session<'a>> {
        let mut state = ServerConnection::new(self.0.clone()).map_err(io::Error::other)?;
        while state.is_handshaking() || state.wants_write() {
            state.complete_io(&mut socket)?;
        }
        let certificate = state.peer_certificates().and_then(<[_]>::first).cloned();
        let certificate = certificate.ok_or(ErrorKind::PermissionDenied)?;
        Ok(Session { socket, certificate, state: Mutex::new(state) })
    }
}

/// A host name or address, to be found among a certificate's alternative names.
#[derive(Clone)]
pub struct ClientName(ServerName<'static>);

impl FromStr for ClientName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let parsed = ServerName::try_from(name.to_owned());
        parsed.map(Self).map_err(|_| Error(format!("{name:?} is not a host name or an address")))
    }
}

pub struct Session<'a> {
    socket: &'a Socket,
    certificate: CertificateDer<'static>,
    /// Never held over the socket's I/O.
    state: Mutex<ServerConnection>,
}

impl Session<'_> {
    pub fn is_from(&self, name: &ClientName) -> bool {
        let parsed = ParsedCertificate::try_from(&self.certificate);
        parsed.and_then(|parsed| verify_server_name(&parsed, &name.0)).is_ok()
    }

    pub fn halves(&self) -> (Reader<'_>, Writer<'_>) {
        let ciphertext = BufReader::with_capacity(CIPHERTEXT_BYTES, self.socket);
        (Reader { session: self, ciphertext }, Writer { session: self, ciphertext: Vec::new() })
    }
}

pub struct Reader<'a> {
    session: &'a Session<'a>,
    ciphertext: BufReader<&'a Socket>,
}

impl Read for Reader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        loop {
            let mut state = self.session.state.lock();
            match state.reader().read(&mut into[filled..]) {
                Ok(0) => return Ok(filled),
                Ok(bytes) => filled += bytes,
                // Taking all that has arrived lets the requests in it be carried out together.
                Err(_) if !self.ciphertext.buffer().is_empty() => {
                    let taken = state.read_tls(&mut self.ciphertext.buffer())?;
                    self.ciphertext.consume(taken);
                    state.process_new_packets().map_err(io::Error::other)?;
                }
                Err(_) => {
                    drop(state);
                    if filled > 0 || self.ciphertext.fill_buf()?.is_empty() {
                        return Ok(filled);
                    }
                }
            }
        }
    }
}

pub struct Writer<'a> {
    session: &'a Session<'a>,
    ciphertext: Vec<u8>,
}

impl Writer<'_> {
    fn send<T>(&mut self, add: impl FnOnce(&mut ServerConnection) -> T) -> io::Result<T> {
        let mut state = self.session.state.lock();
        let added = add(&mut state);
        self.ciphertext.clear();
        while state.wants_write() {
            state.write_tls(&mut self.ciphertext)?;
        }
        drop(state);
        { self.session.socket }.write_all(&self.ciphertext).map(|()| added)
    }

    pub fn close(mut self) {
        // Clients often leave without waiting for it.
        let _ = self.send(|state| state.send_close_notify());
    }
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.send(|state| state.writer().write_vectored(slices))?
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
