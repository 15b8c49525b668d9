/// A range of a [`Memory`](crate::Memory).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub offset: u32,
    pub length: u32,
}

impl Span {
    /// `length` bytes, starting `skip` bytes in.
    #[inline]
    pub fn part(self, skip: u32, length: u32) -> Self {
        Self { offset: self.offset + skip, length }
    }
}
