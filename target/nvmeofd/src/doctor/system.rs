//! Checks of the kernel, of this process's limits, and of the stores.

use std::os::unix::fs::MetadataExt;

use catalog::Found;
use config::{Diagnostic, Loaded, Store, format_size};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use super::finding::Finding;
use crate::sizing::Size;

/// Completion queues, queue pairs and rings are locked too.
const OVERHEAD_BYTES: u64 = 8 << 20;

pub fn io_uring() -> Finding {
    let ring: std::io::Result<io_uring::IoUring> =
        io_uring::IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(2);
    match ring {
        Ok(_) => Finding::ok("io_uring works".into()),
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            Finding::error("this kernel's io_uring is too old".into(), "use Linux 6.1 or later")
        }
        Err(error) => Finding::error(
            format!("io_uring is disabled: {error}"),
            "run `sysctl kernel.io_uring_disabled=0`; in a container, allow the io_uring calls in its seccomp profile",
        ),
    }
}

/// `None` if no listener needs it.
pub fn tls(loaded: &Loaded) -> Option<Finding> {
    loaded.tls.is_on().then(|| match tls::check_module() {
        Ok(()) => Finding::ok("the kernel has TLS".into()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Finding::error(
            "a listener has `tls`, and the kernel's TLS is not loaded".into(),
            "run `modprobe tls`, or use a kernel with CONFIG_TLS",
        ),
        Err(error) => Finding::error(
            format!("cannot try the kernel's TLS: {error}"),
            "let this process make TCP sockets",
        ),
    })
}

pub fn locked_memory(sizes: &[Size], rdma: bool) -> Finding {
    let each = |size: &Size| size.pool_bytes * (1 + u64::from(rdma)) + OVERHEAD_BYTES;
    let needed: u64 = sizes.iter().map(each).sum();
    let exempt = rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    // `serve` raises the soft limit to the hard one.
    let Some(limit) =
        getrlimit(Resource::Memlock).maximum.filter(|&limit| limit < needed && !exempt)
    else {
        return Finding::ok(format!("{} of memory can be locked", format_size(needed)));
    };
    let text = format!(
        "the locked-memory limit is {}, and {} is needed",
        format_size(limit),
        format_size(needed)
    );
    let cure = "raise it (`ulimit -l`, LimitMEMLOCK=infinity, or /etc/security/limits.conf), or lower engine.memory";
    if rdma { Finding::error(text, cure) } else { Finding::warning(text + " for full speed", cure) }
}

/// Also returns the device number of each disk that holds a store.
pub fn stores(loaded: Loaded) -> (Vec<Finding>, Vec<u64>) {
    let error = |own: Diagnostic| Finding::error(own.summary(), own.cure);
    let examination = match crate::check::examine(loaded) {
        Ok(examination) => examination,
        Err(diagnostic) => return (vec![error(diagnostic)], Vec::new()),
    };
    let errors = examination.errors().into_iter().chain(examination.full_file_systems());
    let mut findings: Vec<_> = errors.map(error).collect();
    let mut disks = Vec::new();
    for ((_, namespace), found) in examination.loaded.config.namespaces().zip(examination.found()) {
        let (Store::Path(spec), Some(Found { description, .. })) = (&namespace.store, found) else {
            continue;
        };
        if backend::remote_domain(&spec.path).is_some() {
            continue;
        }
        let folder = || Some(spec.path.parent()?.metadata().ok()?.dev());
        disks.extend(description.home.failure_domain().or_else(folder));
        findings.extend(backend::why_buffered(spec, description).map(|why| {
            let cure =
                "move it to ext4 or XFS, or raise `block_size`; `cache: buffered` accepts it";
            Finding::warning(
                format!("{} will be served buffered: {why}", spec.path.display()),
                cure,
            )
        }));
    }
    if findings.is_empty() {
        findings.push(Finding::ok("every backing store is usable".into()));
    }
    findings.extend(
        examination.warnings().into_iter().map(|own| Finding::warning(own.summary(), own.cure)),
    );
    disks.sort_unstable();
    disks.dedup();
    (findings, disks)
}
