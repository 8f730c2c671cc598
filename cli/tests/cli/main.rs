//! The `berth` binary, run as a user runs it, with no cluster.

mod bad_input;
mod load;
mod place;
mod support;
