//! End-to-end tests of the built program. Run `cargo build` first.

mod api;
mod cluster;
mod deploy;
mod convert;
mod local;
mod mariadb_election;
mod offline;
mod osb;
mod portal;
mod postgres;
mod tofu;
mod tofu_aws;
