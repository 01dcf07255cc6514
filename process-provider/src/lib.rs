//! Local programs as resources, and the supervision of every child program.
