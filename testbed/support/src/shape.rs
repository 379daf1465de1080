//! Shapes around the sizes at which kernels change their method.

use super::Case;
use rand::seq::SliceRandom;

/// Vector widths, wave sizes, tiles and workgroups.
const EDGES: [usize; 9] = [4, 8, 16, 32, 64, 128, 256, 1024, 4096];
const ELEMENTS: usize = 20_000;

impl Case {
    /// From 1 to `most`, and mostly on an edge or next to one.
    pub fn size(&mut self, most: usize) -> usize {
        let edges = &EDGES[..EDGES.partition_point(|&edge| edge <= most)];
        if edges.is_empty() || self.one_in(5) {
            return self.between(1, most.clamp(1, 100));
        }
        let edge = self.pick(edges);
        self.pick(&[edge - 1, edge, edge, edge + 1, edge + 8])
            .min(most)
    }

    /// Longer than one workgroup takes in one pass.
    pub fn long_size(&mut self) -> usize {
        self.pick(&[8192, 8193, 12_289, 16_384, 32_000, 40_001, 70_003])
    }

    /// Of rank `least_rank` to 10, with at least one element.
    pub fn filled_dims(&mut self, least_rank: usize) -> Vec<usize> {
        let mut dims = match self.between(0, 15) {
            0 => vec![1; least_rank],
            1 => vec![self.long_size(), self.between(1, 3)],
            2 | 3 => (0..self.between(5, 10))
                .map(|_| self.pick(&[1, 2, 2, 3]))
                .collect(),
            _ => {
                let rank = self.between(1, 4);
                self.sizes(rank, ELEMENTS)
            }
        };
        dims.resize(dims.len().max(least_rank), 1);
        dims.shuffle(&mut self.rng);
        dims
    }

    /// As `filled_dims`, but now and then empty.
    pub fn dims(&mut self, least_rank: usize) -> Vec<usize> {
        let mut dims = self.filled_dims(least_rank);
        if !dims.is_empty() && self.one_in(20) {
            let axis = self.axis(&dims);
            dims[axis] = 0;
        }
        dims
    }

    /// `count` sizes whose product is at most `budget`.
    pub fn sizes(&mut self, count: usize, mut budget: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        for _ in 0..count {
            let size = self.size(budget);
            budget /= size;
            sizes.push(size);
        }
        sizes.shuffle(&mut self.rng);
        sizes
    }

    pub fn axis(&mut self, dims: &[usize]) -> usize {
        self.between(0, dims.len() - 1)
    }
}
