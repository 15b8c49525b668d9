//! The target's side of a handshake.
//!
//! An identity of version 0 does not say which of a host's keys it means, and OpenSSL tries only
//! one. So the hello is first read for its identities, and then given to a new session for each key.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

use nvme::tls::PskIdentity;
use nvme::{Fingerprint, Secret};
use openssl::error::ErrorStack;
use openssl::ssl::{
    ErrorCode, Ssl, SslContext, SslMethod, SslRef, SslSessionCacheMode, SslStream, SslVersion,
};

use crate::derive::{self, Bytes, Suite};
use crate::records::Records;
use crate::session::{self, Notes};

pub const RECORD_HEADER_BYTES: usize = 5;
const HANDSHAKE: u8 = 22;
/// Of all that a host sends in one handshake.
const MOST_BYTES: usize = 32 << 10;
/// The specification's two, and the cheaper ones that hosts prefer.
const GROUPS: &str = "X25519:P-256:P-384:ffdhe3072";

static CONTEXT: LazyLock<Result<SslContext, ErrorStack>> = LazyLock::new(|| {
    let mut context = SslContext::builder(SslMethod::tls_server())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_3))?;
    context.set_groups_list(GROUPS)?;
    // So no record follows the handshake, and the kernel counts from 0.
    context.set_num_tickets(0)?;
    context.set_session_cache_mode(SslSessionCacheMode::OFF);
    context.set_keylog_callback(note_secret);
    session::take_psks_from_notes(&mut context);
    Ok(context.build())
});

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    #[error("the host's TLS key differs from its `tls_key_file`")]
    WrongKey,
    #[error(
        "the host signed with the wrong hash, as tlshd does before GnuTLS 3.8.11; use a key with `--hmac 1`"
    )]
    WrongHash,
    #[error("the host's TLS handshake is too long")]
    TooLong,
    #[error("the TLS handshake failed: {0}")]
    Protocol(String),
}

/// A ClientHello that is coming in.
pub struct Hello {
    session: Session,
    records: Vec<u8>,
}

/// With a host that has shown that it has a key.
pub struct Handshake {
    session: Session,
    identity: PskIdentity,
    key: Fingerprint,
}

struct Session {
    stream: SslStream<Pipe>,
    taken_bytes: usize,
}

#[derive(Default)]
struct Pipe {
    incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
}

/// By the first byte of a connection. An ICReq starts with 0.
pub fn starts_handshake(byte: u8) -> bool {
    byte == HANDSHAKE
}

/// How much of a record follows its header.
pub fn body_bytes(header: &[u8; RECORD_HEADER_BYTES]) -> usize {
    u16::from_be_bytes([header[3], header[4]]).into()
}

impl Hello {
    pub fn new() -> Result<Self, Failure> {
        Ok(Self { session: Session::new(None)?, records: Vec::new() })
    }

    /// Returns the identities that the host offers, once it is whole.
    pub fn take(&mut self, record: &[u8]) -> Result<Option<Vec<PskIdentity>>, Failure> {
        self.records.extend(record);
        let outcome = self.session.take(record);
        let offered = self.session.notes(|own| std::mem::take(&mut own.offered));
        match outcome {
            _ if !offered.is_empty() => {
                Ok(Some(offered.iter().filter_map(|own| PskIdentity::parse(own)).collect()))
            }
            other => other.map(|_| None),
        }
    }

    /// Tries each key of each identity. It computes for a while.
    pub fn answer(&self, keys: Vec<(PskIdentity, Vec<Secret>)>) -> Result<Handshake, Failure> {
        let mut failure = Failure::WrongKey;
        for (identity, secrets) in &keys {
            for (secret, psk) in secrets
                .iter()
                .flat_map(|own| derive::psks(identity, own).map(move |psk| (own, psk)))
            {
                let mut session =
                    Session::new(Some((identity.text.clone(), Suite::of(identity), psk)))?;
                match session.take(&self.records) {
                    Ok(_) => {
                        return Ok(Handshake {
                            session,
                            identity: identity.clone(),
                            key: secret.fingerprint(),
                        });
                    }
                    Err(Failure::WrongKey) => {}
                    // The hello has been read once, so all that can be amiss is its binder's length.
                    Err(Failure::Protocol(why)) if why == "bad extension" => {
                        failure = Failure::WrongHash
                    }
                    Err(other) => failure = other,
                }
            }
        }
        Err(failure)
    }

    /// For a host that is refused.
    pub fn alert(&mut self) -> Vec<u8> {
        self.session.output()
    }
}

impl Handshake {
    /// What is to be sent, also after a failure.
    pub fn output(&mut self) -> Vec<u8> {
        self.session.output()
    }

    /// Returns whether the handshake has ended.
    pub fn take(&mut self, record: &[u8]) -> Result<bool, Failure> {
        self.session.take(record)
    }

    /// Once it has ended, has the kernel encrypt the socket. Also returns what the host has proved.
    pub fn finish(self, socket: BorrowedFd) -> io::Result<(Records, PskIdentity, Fingerprint)> {
        let secrets = self.session.notes(|own| own.host_secret.take().zip(own.own_secret.take()));
        let secrets = secrets.filter(|_| self.session.stream.ssl().is_init_finished());
        let secrets = secrets.ok_or(io::Error::other("the handshake has not ended"))?;
        Ok((Records::begin(socket, Suite::of(&self.identity), secrets)?, self.identity, self.key))
    }
}

impl Session {
    fn new(psk: Option<(String, Suite, Bytes)>) -> Result<Self, Failure> {
        let suites = match psk {
            Some((_, Suite::Sha256, _)) => "TLS_AES_128_GCM_SHA256",
            Some((_, Suite::Sha384, _)) => "TLS_AES_256_GCM_SHA384",
            None => "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384",
        };
        let make = || {
            let mut ssl = Ssl::new(CONTEXT.as_ref().map_err(ErrorStack::clone)?)?;
            ssl.set_ciphersuites(suites)?;
            session::set_notes(&mut ssl, Notes { psk, ..Notes::default() });
            SslStream::new(ssl, Pipe::default())
        };
        Ok(Self { stream: make().map_err(|errors| explain(&errors))?, taken_bytes: 0 })
    }

    fn take(&mut self, records: &[u8]) -> Result<bool, Failure> {
        self.taken_bytes += records.len();
        if self.taken_bytes > MOST_BYTES {
            return Err(Failure::TooLong);
        }
        self.stream.get_mut().incoming.extend(records);
        match self.stream.accept() {
            Ok(()) => Ok(true),
            Err(error) if error.code() == ErrorCode::WANT_READ => Ok(false),
            Err(error) => {
                Err(error.ssl_error().map_or(Failure::Protocol(error.to_string()), explain))
            }
        }
    }

    fn output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.stream.get_mut().outgoing)
    }

    fn notes<T>(&self, act: impl FnOnce(&mut Notes) -> T) -> T {
        session::with_notes(self.stream.ssl(), act).expect("each session has them")
    }
}

fn explain(errors: &ErrorStack) -> Failure {
    /// SSL_R_BINDER_DOES_NOT_VERIFY.
    const WRONG_BINDER: i32 = 253;
    match errors.errors().first() {
        Some(own) if own.reason_code() == WRONG_BINDER => Failure::WrongKey,
        own => Failure::Protocol(
            own.and_then(|own| own.reason()).unwrap_or("no reason is known").into(),
        ),
    }
}

/// OpenSSL gives traffic secrets away only as lines of a key log.
fn note_secret(ssl: &SslRef, line: &str) {
    let secret = || line.rsplit(' ').next().and_then(|own| hex::decode(own).ok()).map(Bytes::new);
    session::with_notes(ssl, |notes| match line.split(' ').next() {
        Some("CLIENT_TRAFFIC_SECRET_0") => notes.host_secret = secret(),
        Some("SERVER_TRAFFIC_SECRET_0") => notes.own_secret = secret(),
        _ => {}
    });
}

impl Read for Pipe {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            self.incoming.read(bytes)
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
