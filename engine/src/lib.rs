//! Instances and bindings: operations, access rules, reconciler, preview and rollout.
