//! OpenTofu modules as resources.
