//! Expressions, the resource graph, the planner and the provider contract. Nothing here does I/O.

pub mod digest;
pub mod host;
pub mod kind;
pub mod model;
pub mod provider;
