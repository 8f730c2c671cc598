//! The engine's rules, on a virtual clock.

mod attach_limits;
mod binding;
mod charges;
mod declared_features;
mod diagnosis;
mod gang_volumes;
mod gangs;
mod guarantees;
mod idle;
mod migration;
mod moving;
mod naive;
mod oracle;
mod placeholders;
mod preemption;
mod queues;
mod ranking;
mod releases;
mod remedies;
mod reservation;
mod resource_names;
mod scene;
mod simulation;
mod support;
mod taints;
mod victims;
