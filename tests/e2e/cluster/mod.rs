//! The tests that need the disposable cluster.

mod bucket_app;
mod mariadb;
mod mariadb_kit;
mod redis_failover;
mod redis_kit;
mod redis_service;
