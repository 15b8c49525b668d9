//! Released names of what has moved.

pub use memory::{Memory, Span};
