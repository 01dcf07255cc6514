//! Databases, users and certificates as resources.
