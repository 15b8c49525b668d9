//! Payloads that a socket sends from the pool itself, and keeps until the host acknowledges them.

use crate::limits::MAX_LOANS;
use crate::path::index::RequestIndex;

#[derive(Clone, Copy)]
struct Loan {
    request: RequestIndex,
    /// One while it is being sent, and one for each piece that the socket keeps.
    holders: u32,
}

pub struct Loans([Loan; MAX_LOANS]);

impl Default for Loans {
    fn default() -> Self {
        Self([Loan { request: RequestIndex::NONE, holders: 0 }; MAX_LOANS])
    }
}

impl Loans {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|loan| loan.holders == 0)
    }

    /// Returns the loan's number. The caller is its first holder.
    pub fn open(&mut self, request: RequestIndex) -> Option<u8> {
        let number = self.0.iter().position(|loan| loan.holders == 0)?;
        self.0[number] = Loan { request, holders: 1 };
        Some(number as u8)
    }

    pub fn request(&self, number: u8) -> RequestIndex {
        self.0[usize::from(number)].request
    }

    pub fn hold(&mut self, number: u8) {
        self.0[usize::from(number)].holders += 1;
    }

    /// Returns the request, once its last holder has let go.
    pub fn release(&mut self, number: u8) -> Option<RequestIndex> {
        let loan = &mut self.0[usize::from(number)];
        loan.holders -= 1;
        (loan.holders == 0).then_some(loan.request)
    }
}
