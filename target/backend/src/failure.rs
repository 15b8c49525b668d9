//! What a store's error number means, and what a host is told of it.

use nvme::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The way to the store is gone. Linux fails over on a path error, and on nothing else.
    Unreachable,
    /// A device that was removed says so too, so the store is inspected before a host hears it.
    Full,
    Protected,
    /// The call was refused, which says nothing against the data. The host tries a few times.
    Refused,
    /// The data could not be read or written. Not a path error: with no other path, Linux would
    /// retry a bad block without end.
    Medium,
}

impl Failure {
    pub fn of(errno: i32) -> Self {
        use libc::*;
        match errno {
            ENODEV | ENXIO | ENOLINK | ENOMEDIUM | ENOTCONN | ESTALE | ESHUTDOWN | EPIPE
            | ECONNABORTED | ECONNREFUSED | ECONNRESET | EHOSTDOWN | EHOSTUNREACH | ENETDOWN
            | ENETUNREACH => Self::Unreachable,
            ENOSPC | EDQUOT | EFBIG => Self::Full,
            EROFS | EPERM | EACCES | ETXTBSY => Self::Protected,
            ENOMEM | ENOBUFS | EINVAL | EBADE | EBADF | EBUSY | EFAULT | ECANCELED | EOPNOTSUPP
            | ENOTTY | ENOSYS | EOVERFLOW => Self::Refused,
            _ => Self::Medium,
        }
    }

    pub fn status(self, writing: bool) -> Status {
        match (self, writing) {
            (Self::Unreachable, _) => Status::ANA_INACCESSIBLE,
            (Self::Full, true) => Status::CAPACITY_EXCEEDED,
            (Self::Protected, true) => Status::NAMESPACE_WRITE_PROTECTED,
            (Self::Medium, true) => Status::WRITE_FAULT,
            (Self::Medium, false) => Status::UNRECOVERED_READ_ERROR,
            _ => Status::INTERNAL_ERROR,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Linux fails over on status type 3, and gives up at once on Do Not Retry.
    #[test]
    fn only_a_lost_store_is_a_path_error_and_only_a_refused_write_is_final() {
        let cases = [
            (libc::ENODEV, 0x302, 0x302),
            (libc::ENOTCONN, 0x302, 0x302),
            (libc::ENOLINK, 0x302, 0x302),
            (libc::ENOSPC, 0x006, 0x4081),
            (libc::EDQUOT, 0x006, 0x4081),
            (libc::EROFS, 0x006, 0x4020),
            (libc::EPERM, 0x006, 0x4020),
            (libc::ENOMEM, 0x006, 0x006),
            (libc::EIO, 0x281, 0x280),
            (libc::ENODATA, 0x281, 0x280),
            (libc::ETIMEDOUT, 0x281, 0x280),
        ];
        for (errno, read, write) in cases {
            let fields = [false, true].map(|writing| Failure::of(errno).status(writing).field());
            assert_eq!(fields, [read, write], "{errno}");
        }
    }
}
