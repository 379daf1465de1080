//! A convolution's parameters.

/// Pairs are (rows, columns).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv<N = usize> {
    pub stride: [N; 2],
    pub padding: [N; 2],
    pub dilation: [N; 2],
    pub groups: N,
    pub transposed: bool,
}

impl<N> Conv<N> {
    pub(super) fn map<M>(self, f: &mut impl FnMut(N) -> M) -> Conv<M> {
        Conv {
            stride: self.stride.map(&mut *f),
            padding: self.padding.map(&mut *f),
            dilation: self.dilation.map(&mut *f),
            groups: f(self.groups),
            transposed: self.transposed,
        }
    }
}
