//! The engine's rules, on a virtual clock.

mod binding;
mod gangs;
mod placeholders;
mod preemption;
mod reservation;
mod simulation;
mod support;
mod diagnosis;
mod naive;
mod oracle;
mod ranking;
mod remedies;
mod scene;
mod taints;
