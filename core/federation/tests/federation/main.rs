//! The policy on given room, and room on real engines, all on a virtual clock.

mod policy;
mod property;
mod room;
mod support;
