//! The buffers of a step, by name, with what it does to each.

use super::{BufferId, Locate};

/// What a step does to a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    /// It writes its share without looking at what was there.
    Write,
    /// It changes what is there.
    Update,
    /// A serial step gets the total of the shards' doubles, and may change that.
    Reduce,
}

/// One buffer of a step.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub name: &'static str,
    pub access: Access,
    pub buffer: BufferId,
}

/// A struct of buffers, which [`operands!`] declares.
pub trait Operands: Send + Sync + 'static {
    /// The same struct, of slots.
    type Bound<'m>;
    fn declare(&self) -> Vec<Operand>;
    fn bind<'m>(&self, locate: Locate<'_, 'm>) -> Self::Bound<'m>;
}

/// Declares a step's buffers, as in `struct Forward { x: Read, y: Write }`. The compiler fills
/// the struct with buffers' numbers, and the step gets it filled with their slots.
macro_rules! operands {
    ($($(#[$doc:meta])* $vis:vis struct $name:ident { $($field:ident: $access:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $vis struct $name<B> {
            $(pub $field: B),*
        }

        impl $crate::program::Operands for $name<$crate::program::BufferId> {
            type Bound<'m> = $name<&'m [$crate::memory::Slot]>;

            fn declare(&self) -> Vec<$crate::program::Operand> {
                vec![$($crate::program::Operand {
                    name: stringify!($field),
                    access: $crate::program::Access::$access,
                    buffer: self.$field,
                }),*]
            }

            #[inline]
            fn bind<'m>(&self, locate: $crate::program::Locate<'_, 'm>) -> Self::Bound<'m> {
                $name { $($field: locate(self.$field)),* }
            }
        }
    )*};
}

operands! {
    /// A step from one buffer to another.
    pub struct Unary { from: Read, to: Write }
    /// A step from two buffers to a third.
    pub struct Binary { a: Read, b: Read, y: Write }
}
