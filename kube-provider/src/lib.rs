//! Kubernetes objects as resources.
