//! Everything that acts as a host: the lab guest, its tests and the benchmarks.
