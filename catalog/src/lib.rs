//! Reads and checks catalog files, and makes revisions of them.
