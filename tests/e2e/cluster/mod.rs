//! The tests that need the disposable cluster.
