//! A box that hides its contents from the compiler's proofs of `Send` and `Sync`.

use std::borrow::BorrowMut;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// The server's futures hold snapshots, and for each the compiler would walk every persistent map
/// in them again. Proving it once, here, cuts the time to check that crate to a third.
pub(crate) struct Opaque<T, B: ?Sized = dyn BorrowMut<T> + Send + Sync>(Box<B>, PhantomData<fn(T)>);

/// For what one thread uses at a time.
pub(crate) type OpaqueSend<T> = Opaque<T, dyn BorrowMut<T> + Send>;

impl<T: Send + Sync + 'static> From<T> for Opaque<T> {
    fn from(value: T) -> Self {
        Self(Box::new(value), PhantomData)
    }
}

impl<T: Default + Send + 'static> Default for OpaqueSend<T> {
    fn default() -> Self {
        Self(Box::<T>::default(), PhantomData)
    }
}

impl<T, B: BorrowMut<T> + ?Sized> Deref for Opaque<T, B> {
    type Target = T;

    fn deref(&self) -> &T {
        (*self.0).borrow()
    }
}

impl<T, B: BorrowMut<T> + ?Sized> DerefMut for Opaque<T, B> {
    fn deref_mut(&mut self) -> &mut T {
        (*self.0).borrow_mut()
    }
}
