//! The hashes and Diffie-Hellman groups of DH-HMAC-CHAP.

use std::sync::OnceLock;

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, Odd};
use hmac::{Hmac, Mac};
use nvme::{Nqn, Secret};
use sha2::{Digest, Sha256, Sha384, Sha512};
use zeroize::Zeroizing;

#[derive(Clone, Copy, PartialEq)]
pub enum Hash {
    Sha256 = 1,
    Sha384 = 2,
    Sha512 = 3,
}

impl Hash {
    pub fn from_id(id: u8) -> Option<Self> {
        [Self::Sha256, Self::Sha384, Self::Sha512].into_iter().find(|&hash| hash as u8 == id)
    }

    pub fn bytes(self) -> usize {
        16 + 16 * self as usize
    }

    pub fn digest(self, data: &[u8]) -> Vec<u8> {
        match self {
            Self::Sha256 => Sha256::digest(data).to_vec(),
            Self::Sha384 => Sha384::digest(data).to_vec(),
            Self::Sha512 => Sha512::digest(data).to_vec(),
        }
    }

    pub fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        fn run<M: Mac + hmac::digest::KeyInit>(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
            let mut mac = <M as Mac>::new_from_slice(key).expect("HMAC takes any key length");
            parts.iter().for_each(|part| mac.update(part));
            mac.finalize().into_bytes().to_vec()
        }
        match self {
            Self::Sha256 => run::<Hmac<Sha256>>(key, parts),
            Self::Sha384 => run::<Hmac<Sha384>>(key, parts),
            Self::Sha512 => run::<Hmac<Sha512>>(key, parts),
        }
    }
}

/// The secret, bound to its holder's NQN if the key asks for that.
pub fn transformed(key: &Secret, nqn: &Nqn) -> Zeroizing<Vec<u8>> {
    Zeroizing::new(match Hash::from_id(key.transform()) {
        Some(hash) => hash.hmac(key.bytes(), &[nqn.as_str().as_bytes(), b"NVMe-over-Fabrics"]),
        None => key.bytes().into(),
    })
}

/// The primes of RFC 7919, by group ID less one. The generator is 2.
const PRIMES: [&str; 5] = [
    include_str!("ffdhe/2048.hex"),
    include_str!("ffdhe/3072.hex"),
    include_str!("ffdhe/4096.hex"),
    include_str!("ffdhe/6144.hex"),
    include_str!("ffdhe/8192.hex"),
];

/// Each is prepared once, since that takes long divisions on the thread that answers Keep Alive.
fn group(index: usize) -> Option<&'static BoxedMontyParams> {
    static GROUPS: [OnceLock<BoxedMontyParams>; PRIMES.len()] =
        [const { OnceLock::new() }; PRIMES.len()];
    let hex = PRIMES.get(index)?;
    Some(GROUPS[index].get_or_init(|| {
        let prime = BoxedUint::from_be_hex(hex, hex.len() as u32 * 4).expect("valid hexadecimal");
        BoxedMontyParams::new_vartime(Odd::new(prime).expect("the primes are odd"))
    }))
}

/// RFC 7919 asks for at least 400 bits with the largest group.
pub const EXPONENT_BYTES: usize = 56;

/// Our half of one key agreement.
pub struct Agreement {
    group: BoxedMontyParams,
    exponent: BoxedUint,
}

impl Agreement {
    /// `None` for the null group.
    pub fn new(group_id: u8, secret: &[u8; EXPONENT_BYTES]) -> Option<Self> {
        let group = group(usize::from(group_id).checked_sub(1)?)?.clone();
        let exponent = BoxedUint::from_be_slice(secret, EXPONENT_BYTES as u32 * 8).ok()?;
        Some(Self { group, exponent })
    }

    pub fn public_value(&self) -> Vec<u8> {
        self.raise(BoxedUint::from(2u8).widen(self.group.bits_precision()))
    }

    /// `None` if the host's value is not one that an honest host could send.
    pub fn shared_secret(&self, theirs: &[u8]) -> Option<Vec<u8>> {
        let bits = self.group.bits_precision();
        let value = BoxedUint::from_be_slice(theirs, bits).ok()?;
        let one = BoxedUint::one_with_precision(bits);
        (value > one && value < self.group.modulus().wrapping_sub(&one)).then(|| self.raise(value))
    }

    fn raise(&self, base: BoxedUint) -> Vec<u8> {
        let power = BoxedMontyForm::new(base, self.group.clone()).pow(&self.exponent);
        power.retrieve().to_be_bytes().into()
    }
}
