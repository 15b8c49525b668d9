//! The YAML configuration of nvmeofd.
