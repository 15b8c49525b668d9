//! DH-HMAC-CHAP secrets in the text form that `nvme gen-dhchap-key` prints.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

/// A secret and the hash that transforms it. It never prints.
#[derive(Clone, PartialEq, Eq)]
pub struct DhchapKey {
    transform: u8,
    secret: Vec<u8>,
}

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

impl DhchapKey {
    /// 0 for none, or the ID of SHA-256, SHA-384 or SHA-512.
    pub fn transform(&self) -> u8 {
        self.transform
    }

    pub fn secret(&self) -> &[u8] {
        &self.secret
    }
}

impl FromStr for DhchapKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        let fields: Vec<_> = text.split(':').collect();
        let ["DHHC-1", transform @ ("00" | "01" | "02" | "03"), encoded, ""] = fields[..] else {
            return Err(InvalidKey::Form);
        };
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| InvalidKey::Form)?;
        let (secret, crc) = bytes.split_last_chunk().ok_or(InvalidKey::Length)?;
        if ![32, 48, 64].contains(&secret.len()) {
            return Err(InvalidKey::Length);
        }
        if crc32fast::hash(secret) != u32::from_le_bytes(*crc) {
            return Err(InvalidKey::Checksum);
        }
        let transform = transform.parse().map_err(|_| InvalidKey::Form)?;
        Ok(Self { transform, secret: secret.into() })
    }
}

impl fmt::Debug for DhchapKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DhchapKey(..)")
    }
}
