//! The engine's rules, on a virtual clock.

mod binding;
mod gangs;
mod placeholders;
mod preemption;
mod reservation;
mod simulation;
mod support;
