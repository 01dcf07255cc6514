//! Expressions, the resource graph, the planner and the provider contract. Nothing here does I/O.

pub mod diff;
pub mod digest;
mod error;
pub mod expr;
pub mod graph;
pub mod host;
pub mod job;
pub mod json;
pub mod kind;
pub mod later;
pub mod logs;
pub mod model;
pub mod provider;
pub mod quantity;
pub mod secrets;
pub mod suggest;
pub mod walk;
