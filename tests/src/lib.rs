//! End-to-end tests and benchmarks, and the kit that they share.
