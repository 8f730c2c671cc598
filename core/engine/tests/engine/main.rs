//! The engine's rules, on a virtual clock.

mod binding;
mod support;
