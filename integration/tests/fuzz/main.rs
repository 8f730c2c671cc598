//! Seeded fuzzing of every parser, and of both protocols. `docs/security.md` says how to run it longer.

mod documents;
mod manifests;
mod mutate;
mod protocol;
mod queue_files;
mod rest;
mod runner;
