//! Sealed, versioned records and blobs, in SQLite or Kubernetes.
