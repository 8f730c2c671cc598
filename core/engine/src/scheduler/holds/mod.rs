//! Room that is kept for a unit that is on no node yet.

mod draining;
mod nominations;
mod requesters;
mod reservations;

pub(super) use nominations::{Nominations, Purpose, is_room_coming};
pub(super) use reservations::Reservations;
