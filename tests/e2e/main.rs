//! End-to-end tests of the built program. Run `cargo build` first.

mod cluster;
mod local;
mod tofu;
mod tofu_aws;
