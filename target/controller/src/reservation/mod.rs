//! Reservations.

pub mod arbiter;
pub mod commands;
pub mod record;
pub mod rules;
pub mod sequence;
