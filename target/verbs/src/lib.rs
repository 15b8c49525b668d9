//! Safe, owning wrappers over rdma-sys.
