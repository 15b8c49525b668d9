//! Reactors, buffers, transports and backends.
