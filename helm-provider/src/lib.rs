//! Helm releases as resources.
