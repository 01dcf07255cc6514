//! End-to-end tests of the built program. Run `cargo build` first.

mod cluster;
mod local;
mod mariadb_election;
mod postgres;
mod tofu;
mod tofu_aws;
mod offline;
mod osb;
