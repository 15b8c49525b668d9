//! A host's side of one-way DH-HMAC-CHAP, with SHA-256 and the null group.

use hmac::{Hmac, Mac};
use nvme::Command;
use sha2::Sha256;

use crate::commands::{Hello, command};

/// A key as `nvme gen-dhchap-key` prints it, and the secret in it.
pub const KEY: &str = "DHHC-1:00:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACtVQoZ:";
pub const SECRET: [u8; 32] = [0; 32];
pub const WRONG_SECRET: [u8; 32] = [1; 32];
/// What [`receive`] asks for.
pub const RECEIVE_BYTES: usize = 4096;

const SECURITY_PROTOCOL: u32 = 0xe901_0100;
const TRANSACTION: [u8; 2] = [1, 0];

fn send(message: Vec<u8>) -> (Command, Vec<u8>) {
    (command(0x7f, 5, &[SECURITY_PROTOCOL, message.len() as u32]), message)
}

pub fn receive() -> Command {
    command(0x7f, 6, &[SECURITY_PROTOCOL, RECEIVE_BYTES as u32])
}

/// Whether Connect's result asks for authentication.
pub fn is_required(result: u64) -> bool {
    result & 1 << 17 != 0
}

pub fn negotiate() -> (Command, Vec<u8>) {
    send([&[0; 4][..], &TRANSACTION, &[0, 1], &[1, 0, 1, 1], &[1; 30], &[0; 30]].concat())
}

/// `None` if the controller's message is not a Challenge.
pub fn reply(message: &[u8], secret: &[u8], hello: &Hello) -> Option<(Command, Vec<u8>)> {
    message.starts_with(&[1, 1]).then(|| {
        let names = format!("HostHost{}\0{}", crate::host_nqn(hello.host), hello.subsystem);
        let signed = [&message[16..48], &message[12..16], &TRANSACTION, &[0], names.as_bytes()];
        let hmac = Hmac::<Sha256>::new_from_slice(secret).unwrap().chain_update(signed.concat());
        let response = hmac.finalize().into_bytes();
        send([&[1, 2, 0, 0][..], &TRANSACTION, &[32], &[0; 9], &response, &[0; 32]].concat())
    })
}

/// Whether the controller's message is Success1.
pub fn is_success(message: &[u8]) -> bool {
    message.starts_with(&[1, 3])
}
