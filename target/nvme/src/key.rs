//! Keys in the text that `nvme gen-dhchap-key` and `nvme gen-tls-key` print.
//!
//! While a key is being changed, a text has several, one a line and the newest first. Empty lines
//! and those that start with `#` are ignored.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

/// One or more secrets, of which any admits a host. It never prints.
#[derive(Clone, PartialEq, Eq)]
pub struct DhchapKey(Arc<[Secret]>);

/// As [`DhchapKey`], with configured PSKs.
#[derive(Clone, PartialEq, Eq)]
pub struct TlsKey(Arc<[Secret]>);

/// It is wiped when it is dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    transform: u8,
    bytes: Zeroizing<Vec<u8>>,
    fingerprint: Fingerprint,
}

/// The start of the SHA-256 of a key's line, which may be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 8]);

/// Why a text is not a key. No variant repeats the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidKey {
    #[error("the key does not have the form DHHC-1:0N:<base64>:")]
    Form,
    #[error("the key's secret is not 32, 48 or 64 bytes long")]
    Length,
    #[error("the key's checksum does not match")]
    Checksum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidTlsKey {
    #[error("the key does not have the form NVMeTLSkey-1:0N:<base64>:")]
    Form,
    #[error("the key's secret is not 32 bytes long for SHA-256, or 48 for SHA-384")]
    Length,
    #[error("the key's checksum does not match")]
    Checksum,
}

impl Secret {
    /// For a PSK that an authentication has made. It goes by that key's fingerprint.
    pub fn generated(bytes: Zeroizing<Vec<u8>>, fingerprint: Fingerprint) -> Self {
        Self { transform: 0, bytes, fingerprint }
    }

    /// 0 for none, or the ID of SHA-256, SHA-384 or SHA-512.
    pub fn transform(&self) -> u8 {
        self.transform
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    fn parse(line: &str, prefix: &str) -> Result<Self, InvalidKey> {
        let fields: Vec<_> = line.split(':').collect();
        let (transform, encoded) = match fields[..] {
            [own, transform @ ("00" | "01" | "02" | "03"), encoded, ""] if own == prefix => {
                (transform.parse().map_err(|_| InvalidKey::Form)?, encoded)
            }
            _ => return Err(InvalidKey::Form),
        };
        let bytes = Zeroizing::new(BASE64_STANDARD.decode(encoded).map_err(|_| InvalidKey::Form)?);
        let (secret, crc) = bytes.split_last_chunk().ok_or(InvalidKey::Length)?;
        if ![32, 48, 64].contains(&secret.len()) {
            return Err(InvalidKey::Length);
        }
        if crc32fast::hash(secret) != u32::from_le_bytes(*crc) {
            return Err(InvalidKey::Checksum);
        }
        let fingerprint =
            Fingerprint(*Sha256::digest(line).first_chunk().expect("it has 32 bytes"));
        Ok(Self { transform, bytes: secret.to_vec().into(), fingerprint })
    }

    fn parse_all(text: &str, prefix: &str) -> Result<Arc<[Self]>, InvalidKey> {
        let lines =
            text.lines().map(str::trim).filter(|own| !own.is_empty() && !own.starts_with('#'));
        let all = lines.map(|line| Self::parse(line, prefix)).collect::<Result<Arc<_>, _>>()?;
        Some(all).filter(|all: &Arc<[_]>| !all.is_empty()).ok_or(InvalidKey::Form)
    }
}

impl DhchapKey {
    /// Of the newest: 0 for none, or the ID of SHA-256, SHA-384 or SHA-512.
    pub fn transform(&self) -> u8 {
        self.0[0].transform
    }

    /// The newest.
    pub fn secret(&self) -> &[u8] {
        self.0[0].bytes()
    }

    /// Never empty.
    pub fn all(&self) -> &[Secret] {
        &self.0
    }

    pub fn has(&self, fingerprint: Fingerprint) -> bool {
        self.0.iter().any(|own| own.fingerprint == fingerprint)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|own| other.has(own.fingerprint))
    }
}

impl TlsKey {
    /// Never empty.
    pub fn all(&self) -> &[Secret] {
        &self.0
    }

    pub fn has(&self, fingerprint: Fingerprint) -> bool {
        self.0.iter().any(|own| own.fingerprint == fingerprint)
    }
}

impl FromStr for DhchapKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        Secret::parse_all(text, "DHHC-1").map(Self)
    }
}

impl FromStr for TlsKey {
    type Err = InvalidTlsKey;

    fn from_str(text: &str) -> Result<Self, InvalidTlsKey> {
        let all = Secret::parse_all(text, "NVMeTLSkey-1").map_err(|error| match error {
            InvalidKey::Form => InvalidTlsKey::Form,
            InvalidKey::Length => InvalidTlsKey::Length,
            InvalidKey::Checksum => InvalidTlsKey::Checksum,
        })?;
        let fits =
            |own: &Secret| matches!((own.transform, own.bytes.len()), (0 | 1, 32) | (0 | 2, 48));
        all.iter().all(fits).then_some(Self(all)).ok_or(InvalidTlsKey::Length)
    }
}

impl fmt::Debug for DhchapKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DhchapKey(..)")
    }
}

impl fmt::Debug for TlsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TlsKey(..)")
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}
