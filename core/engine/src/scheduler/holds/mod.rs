//! Room and quota that are kept for a unit that is on no node yet.

mod draining;
mod nominations;
mod quota_holds;
mod requesters;
mod reservations;

pub(super) use nominations::{Nominations, Purpose, is_room_coming};
pub(super) use reservations::Reservations;
