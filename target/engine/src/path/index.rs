//! Places in a reactor's tables, each of a type of its own.

pub trait Position: Copy {
    fn new(number: u32) -> Self;
    /// As the ring, a device or the control plane knows it.
    fn number(self) -> u32;
}

macro_rules! indexes {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(u32);

        impl Position for $name {
            #[inline(always)]
            fn new(number: u32) -> Self {
                Self(number)
            }

            #[inline(always)]
            fn number(self) -> u32 {
                self.0
            }
        }
    )*};
}

indexes!(RequestIndex, QueueIndex, FlowIndex, ControllerIndex, StoreIndex);

impl RequestIndex {
    /// Ends a list.
    pub const NONE: Self = Self(u32::MAX);
}

impl FlowIndex {
    /// Has the commands for namespaces that do not exist, and refuses them.
    pub const NONE: Self = Self(0);
}

impl ControllerIndex {
    /// Stands in where a flow or a queue has no controller.
    pub const NONE: Self = Self(0);
}

impl StoreIndex {
    /// Stands in where a flow has no store.
    pub const NONE: Self = Self(0);
}
