//! One DH-HMAC-CHAP transaction, from the controller's side.

use crypto_bigint::subtle::ConstantTimeEq;
use nvme::auth::{
    Challenge, Header, MessageId, NEW_TLS_PSK, Negotiate, PROTOCOL_DHCHAP, Protocol,
    REPLACE_TLS_PSK, Reason, Reply, Success1, TYPE_DHCHAP,
};
use nvme::le::{U16, U32};
use nvme::{Fingerprint, Nqn, Secret};
use rand_chacha::rand_core::RngCore;
use zerocopy::{FromBytes, IntoBytes};
use zeroize::Zeroizing;

use super::crypto::{Agreement, EXPONENT_BYTES, Hash, transformed};
use crate::topology::Host;

/// The cheapest real group first; the null group only if there is no other.
const GROUP_PREFERENCE: [u8; 6] = [1, 2, 3, 4, 5, 0];

/// Why a transaction failed: for the host, and for the operator.
pub struct Failed(pub Reason, pub &'static str);

pub const MALFORMED: Failed =
    Failed(Reason::INCORRECT_PAYLOAD, "the host sent a malformed authentication message");

/// Whether a transaction may make a key for TLS.
#[derive(Clone, Copy, PartialEq)]
pub enum Concatenation {
    Refused,
    Allowed,
    Required,
}

/// What a good Reply leads to.
pub struct Proof {
    pub success1: Vec<u8>,
    /// The host has yet to check our response.
    pub mutual: bool,
    pub key: Fingerprint,
    pub generated: Option<Secret>,
}

/// A challenge that awaits its reply.
pub struct Transaction {
    t_id: U16,
    hash: Hash,
    agreement: Option<Agreement>,
    challenge: Vec<u8>,
    seqnum: U32,
    sc_c: u8,
}

pub fn header(auth_type: u8, auth_id: MessageId, t_id: U16) -> Header {
    Header { auth_type, auth_id, reserved: U16::ZERO, t_id }
}

impl Transaction {
    pub fn t_id(&self) -> U16 {
        self.t_id
    }

    /// Answers Negotiate with a Challenge.
    pub fn begin(
        message: &[u8],
        host: &Host,
        concatenation: Concatenation,
        random: &mut impl RngCore,
    ) -> Result<(Self, Vec<u8>), Failed> {
        let (negotiate, rest) = Negotiate::ref_from_prefix(message).or(Err(MALFORMED))?;
        let (protocols, _) = <[Protocol]>::ref_from_prefix_with_elems(rest, negotiate.napd.into())
            .or(Err(MALFORMED))?;
        let (sc_c, mismatch) =
            (negotiate.sc_c, |why| Err(Failed(Reason::CONCATENATION_MISMATCH, why)));
        match (sc_c, concatenation) {
            (0, Concatenation::Required) => {
                return mismatch("the listener requires TLS; connect the host with `--concat`");
            }
            (0, _)
            | (NEW_TLS_PSK | REPLACE_TLS_PSK, Concatenation::Allowed | Concatenation::Required) => {
            }
            _ => return mismatch("the host asked for TLS; set `tls` on its listener"),
        }
        let protocol = protocols
            .iter()
            .find(|protocol| protocol.authid == PROTOCOL_DHCHAP)
            .ok_or(Failed(Reason::PROTOCOL_UNUSABLE, "the host does not offer DH-HMAC-CHAP"))?;
        let (hash, dhgid) = choose(protocol, host, sc_c != 0)?;

        let (mut secret, mut challenge) = ([0; EXPONENT_BYTES], vec![0; hash.bytes()]);
        random.fill_bytes(&mut secret);
        random.fill_bytes(&mut challenge);
        let agreement = Agreement::new(dhgid, &secret);
        let public = agreement.as_ref().map(Agreement::public_value).unwrap_or_default();
        let (t_id, seqnum) = (negotiate.header.t_id, random.next_u32().max(1).into());
        let head = Challenge {
            header: header(TYPE_DHCHAP, MessageId::CHALLENGE, t_id),
            hl: hash.bytes() as u8,
            reserved: 0,
            hashid: hash as u8,
            dhgid,
            dhvlen: (public.len() as u16).into(),
            seqnum,
        };
        let answer = [head.as_bytes(), &challenge, &public].concat();
        Ok((Self { t_id, hash, agreement, challenge, seqnum, sc_c }, answer))
    }

    /// Answers Reply.
    pub fn verify(&self, message: &[u8], host: &Host, nqn: &Nqn) -> Result<Proof, Failed> {
        let (reply, rest) = Reply::ref_from_prefix(message).or(Err(MALFORMED))?;
        let length = self.hash.bytes();
        let rest = rest.get(..2 * length + usize::from(reply.dhvlen.get())).ok_or(MALFORMED)?;
        let (response, (challenge, public)) = (&rest[..length], rest[length..].split_at(length));
        let (challenges, generates) = (reply.cvalid != 0, self.sc_c != 0);
        // Without a sequence number, the host's challenge only goes into the new key.
        let mutual = challenges && !(generates && reply.seqnum == 0);
        if usize::from(reply.hl) != length
            || if challenges { challenge == self.challenge } else { generates }
        {
            return Err(MALFORMED);
        }
        let session = match &self.agreement {
            Some(ours) => {
                let shared = Zeroizing::new(ours.shared_secret(public).ok_or(MALFORMED)?);
                Some(Zeroizing::new(self.hash.digest(&shared)))
            }
            None => None,
        };
        let respond = |key, challenge: &[u8], seqnum: U32, role: &[u8], from: &Nqn, to: &Nqn| {
            let augmented = session.as_ref().map(|key| self.hash.hmac(key, &[challenge]));
            let challenge = augmented.as_deref().unwrap_or(challenge);
            let (t_id, names) = (self.t_id.as_bytes(), format!("{from}\0{to}"));
            let parts = [challenge, seqnum.as_bytes(), t_id, &[self.sc_c], role, names.as_bytes()];
            self.hash.hmac(&transformed(key, from), &parts)
        };

        let wrong = Failed(Reason::FAILED, "the host's key differs from its `dhchap_key_file`");
        let is_its = |(_, key): &(_, _)| {
            let expected = respond(*key, &self.challenge, self.seqnum, b"HostHost", &host.nqn, nqn);
            expected.ct_eq(response).into()
        };
        let keys = host.dhchap_key.iter().flat_map(|own| own.all());
        let (line, key) = keys.enumerate().find(is_its).ok_or(wrong)?;
        let ours = match (mutual, &host.dhchap_ctrl_key) {
            (false, _) => Vec::new(),
            // Nothing tells which of ours the host has, so the two files' lines go in pairs.
            (true, Some(keys)) => {
                let key = &keys.all()[line.min(keys.all().len() - 1)];
                respond(key, challenge, reply.seqnum, b"Controller", nqn, &host.nqn)
            }
            (true, None) => {
                let reason = "the host wants mutual authentication; set its `dhchap_ctrl_key_file`";
                return Err(Failed(Reason::FAILED, reason));
            }
        };
        let head = Success1 {
            header: header(TYPE_DHCHAP, MessageId::SUCCESS1, self.t_id),
            hl: length as u8,
            rvalid: mutual.into(),
            ..Success1::default()
        };
        let key = key.fingerprint();
        let generated = session.as_ref().filter(|_| generates).map(|session| {
            Secret::generated(self.hash.hmac(session, &[&self.challenge, challenge]).into(), key)
        });
        Ok(Proof { success1: [head.as_bytes(), &ours].concat(), mutual, key, generated })
    }
}

/// A key for TLS needs a real group, and a hash that one of its cipher suites has.
fn choose(protocol: &Protocol, host: &Host, generates: bool) -> Result<(Hash, u8), Failed> {
    let hashes = protocol.hashes.get(..protocol.halen.into()).ok_or(MALFORMED)?;
    let groups = protocol.groups.get(..protocol.dhlen.into()).ok_or(MALFORMED)?;
    // Not every tlshd can use SHA-384.
    let own = if generates { 1 } else { host.dhchap_key.as_ref().map_or(0, |key| key.transform()) };
    let hash = [own, 3, 2, 1]
        .into_iter()
        .filter(|id| hashes.contains(id) && host.dhchap_hash.is_none_or(|only| only == *id))
        .filter(|&id| !generates || id != Hash::Sha512 as u8)
        .find_map(Hash::from_id)
        .ok_or(Failed(Reason::HASH_UNUSABLE, "the host offers no hash that is allowed"))?;
    let group = GROUP_PREFERENCE
        .into_iter()
        .filter(|&id| !generates || id != 0)
        .find(|id| groups.contains(id) && host.dhchap_group.is_none_or(|only| only == *id))
        .ok_or(Failed(Reason::GROUP_UNUSABLE, "the host offers no group that is allowed"))?;
    Ok((hash, group))
}
