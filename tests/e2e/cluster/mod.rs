//! The tests that need the disposable cluster.

mod redis_failover;
mod redis_kit;
mod redis_service;
