//! A userspace NVMe-over-Fabrics storage target.
