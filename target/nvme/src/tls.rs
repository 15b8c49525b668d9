//! The name by which a host asks for its TLS key.

use crate::ids::Nqn;

/// `NVMe`, the version, the kind, the hash, both NQNs and, from version 1, a digest of the key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PskIdentity {
    pub text: String,
    /// By an authentication, and not retained from a configured key.
    pub is_generated: bool,
    /// 1 for SHA-256, or 2 for SHA-384.
    pub hash: u8,
    pub host: Nqn,
    pub subsystem: Nqn,
    pub digest: Option<String>,
}

impl PskIdentity {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok()?;
        let mut words = text.split(' ');
        let &[b'N', b'V', b'M', b'e', version, kind @ (b'R' | b'G'), b'0', hash @ (b'1' | b'2')] =
            words.next()?.as_bytes()
        else {
            return None;
        };
        let (host, subsystem) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let digest = match (version, words.next(), words.next()) {
            (b'0', None, _) => None,
            (b'1', Some(digest), None) => Some(digest.into()),
            _ => return None,
        };
        let (is_generated, hash) = (kind == b'G', hash - b'0');
        Some(Self { text: text.into(), is_generated, hash, host, subsystem, digest })
    }
}
