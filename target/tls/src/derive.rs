//! The derivations of the NVMe/TCP specification, and those of TLS that the kernel leaves to us.

use base64::prelude::{BASE64_STANDARD, Engine};
use hkdf::Hkdf;
use nvme::Secret;
use nvme::tls::PskIdentity;
use sha2::{Sha256, Sha384};
use zeroize::Zeroizing;

pub type Bytes = Zeroizing<Vec<u8>>;

/// A cipher suite: AES-128-GCM or AES-256-GCM.
#[derive(Clone, Copy, PartialEq)]
pub enum Suite {
    Sha256,
    Sha384,
}

#[derive(Clone, Copy)]
enum Labels {
    Standard,
    /// libnvme long left out the lengths, and still does so with `--compat`.
    Libnvme,
}

impl Suite {
    pub fn of(identity: &PskIdentity) -> Self {
        if identity.hash == 1 { Self::Sha256 } else { Self::Sha384 }
    }

    pub fn hash_bytes(self) -> usize {
        if self == Self::Sha256 { 32 } else { 48 }
    }

    /// HKDF-Extract, which is an HMAC with the salt as its key.
    fn extract(self, salt: Option<&[u8]>, input: &[u8]) -> Bytes {
        Zeroizing::new(match self {
            Self::Sha256 => Hkdf::<Sha256>::extract(salt, input).0.to_vec(),
            Self::Sha384 => Hkdf::<Sha384>::extract(salt, input).0.to_vec(),
        })
    }

    /// `None` if the context is too long.
    fn expand(
        self,
        key: &[u8],
        labels: Labels,
        (label, context): (&str, &str),
        bytes: usize,
    ) -> Option<Bytes> {
        let (label, context) = (format!("tls13 {label}"), context.as_bytes());
        let (length, label) = (bytes as u16, label.as_bytes());
        let info = match labels {
            Labels::Standard => {
                let lengths = [label.len() as u8, context.len().try_into().ok()?];
                [&length.to_be_bytes(), &lengths[..1], label, &lengths[1..], context].concat()
            }
            Labels::Libnvme => [&length.to_le_bytes(), label, context].concat(),
        };
        let mut output = Zeroizing::new(vec![0; bytes]);
        match self {
            Self::Sha256 => Hkdf::<Sha256>::from_prk(key).ok()?.expand(&info, &mut output).ok()?,
            Self::Sha384 => Hkdf::<Sha384>::from_prk(key).ok()?.expand(&info, &mut output).ok()?,
        }
        Some(output)
    }

    /// HKDF-Expand-Label of a traffic secret.
    pub fn expand_label(self, secret: &[u8], label: &str, bytes: usize) -> Bytes {
        self.expand(secret, Labels::Standard, (label, ""), bytes)
            .expect("it is as long as the hash")
    }
}

/// The TLS PSKs that a host with this key may mean by this identity.
pub fn psks(identity: &PskIdentity, secret: &Secret) -> impl Iterator<Item = Bytes> {
    [Labels::Standard, Labels::Libnvme]
        .into_iter()
        .filter_map(|labels| psk(identity, secret, labels))
}

fn psk(identity: &PskIdentity, secret: &Secret, labels: Labels) -> Option<Bytes> {
    let (suite, PskIdentity { host, subsystem, hash, .. }) = (Suite::of(identity), identity);
    let configured = Some(secret.bytes()).filter(|own| own.len() == suite.hash_bytes())?;
    let derive =
        |input: &[u8], label| suite.expand(&suite.extract(None, input), labels, label, input.len());
    let retained = match secret.transform() {
        0 => configured.to_vec().into(),
        _ => derive(configured, ("HostNQN", host.as_str()))?,
    };
    let Some(digest) = &identity.digest else {
        return derive(&retained, ("nvme-tls-psk", &identity.text));
    };
    let names = format!("{host} {subsystem} NVMe-over-Fabrics");
    let own = BASE64_STANDARD.encode(suite.extract(Some(&retained), names.as_bytes()));
    // A digest crosses the wire in the clear, but one for other names would be news to the sender.
    let is_same =
        own.len() == digest.len() && openssl::memcmp::eq(own.as_bytes(), digest.as_bytes());
    derive(&retained, ("nvme-tls-psk", &format!("{hash:02} {digest}"))).filter(|_| is_same)
}
