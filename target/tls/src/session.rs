//! OpenSSL's way to take a PSK with any hash, which its Rust wrapper lacks.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, PoisonError};

use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{Ssl, SslContextBuilder, SslRef, SslSession};
use openssl_sys::{SSL, SSL_CIPHER, SSL_CTX, SSL_SESSION, TLS1_3_VERSION};

use crate::derive::{Bytes, Suite};

/// More in one hello are not looked at.
const MOST_IDENTITIES: usize = 4;

type FindSession = unsafe extern "C" fn(*mut SSL, *const u8, usize, *mut *mut SSL_SESSION) -> c_int;

unsafe extern "C" {
    fn SSL_CTX_set_psk_find_session_callback(context: *mut SSL_CTX, find: FindSession);
    fn SSL_CIPHER_find(ssl: *mut SSL, id: *const u8) -> *const SSL_CIPHER;
    fn SSL_SESSION_new() -> *mut SSL_SESSION;
    fn SSL_SESSION_set1_master_key(
        session: *mut SSL_SESSION,
        key: *const u8,
        bytes: usize,
    ) -> c_int;
    fn SSL_SESSION_set_cipher(session: *mut SSL_SESSION, cipher: *const SSL_CIPHER) -> c_int;
    fn SSL_SESSION_set_protocol_version(session: *mut SSL_SESSION, version: c_int) -> c_int;
}

/// What one connection's callbacks read and write.
#[derive(Default)]
pub struct Notes {
    /// The one identity to accept.
    pub psk: Option<(String, Suite, Bytes)>,
    pub offered: Vec<Vec<u8>>,
    pub host_secret: Option<Bytes>,
    pub own_secret: Option<Bytes>,
}

static NOTES: LazyLock<Index<Ssl, Mutex<Notes>>> =
    LazyLock::new(|| Ssl::new_ex_index().expect("there is memory for an index"));

pub fn set_notes(ssl: &mut SslRef, notes: Notes) {
    ssl.set_ex_data(*NOTES, notes.into());
}

pub fn with_notes<T>(ssl: &SslRef, act: impl FnOnce(&mut Notes) -> T) -> Option<T> {
    Some(act(&mut ssl.ex_data(*NOTES)?.lock().unwrap_or_else(PoisonError::into_inner)))
}

pub fn take_psks_from_notes(context: &mut SslContextBuilder) {
    // SAFETY: the context is alive, and the callback has the signature that OpenSSL gives it.
    unsafe { SSL_CTX_set_psk_find_session_callback(context.as_ptr(), find_session) }
}

unsafe extern "C" fn find_session(
    ssl: *mut SSL,
    identity: *const u8,
    bytes: usize,
    found: *mut *mut SSL_SESSION,
) -> c_int {
    // SAFETY: OpenSSL passes its connection, a part of the hello, and a place for one pointer.
    let (ssl, identity, found) = unsafe {
        (SslRef::from_ptr(ssl), std::slice::from_raw_parts(identity, bytes), &mut *found)
    };
    let session = with_notes(ssl, |notes| {
        if notes.offered.len() < MOST_IDENTITIES {
            notes.offered.push(identity.into());
        }
        let (_, suite, key) = notes.psk.as_ref().filter(|own| own.0.as_bytes() == identity)?;
        session(ssl, *suite, key).ok()
    });
    // OpenSSL frees it.
    *found = session
        .flatten()
        .map_or(std::ptr::null_mut(), |own| std::mem::ManuallyDrop::new(own).as_ptr());
    1
}

fn session(ssl: &SslRef, suite: Suite, key: &[u8]) -> Result<SslSession, ErrorStack> {
    let id: [u8; 2] = [0x13, if suite == Suite::Sha256 { 1 } else { 2 }];
    // SAFETY: each pointer is checked before it is used, and OpenSSL copies the key.
    unsafe {
        let cipher = SSL_CIPHER_find(ssl.as_ptr(), id.as_ptr());
        let session =
            Some(SSL_SESSION_new()).filter(|own| !own.is_null()).ok_or_else(ErrorStack::get)?;
        let session = SslSession::from_ptr(session);
        let is_made = !cipher.is_null()
            && SSL_SESSION_set1_master_key(session.as_ptr(), key.as_ptr(), key.len()) == 1
            && SSL_SESSION_set_cipher(session.as_ptr(), cipher) == 1
            && SSL_SESSION_set_protocol_version(session.as_ptr(), TLS1_3_VERSION) == 1;
        is_made.then_some(session).ok_or_else(ErrorStack::get)
    }
}
