//! Argsort: sorted tiles, then passes that each double the sorted runs.

use super::launcher::{Launcher, View};
use crate::error::Result;
use crate::ir::DType;
use candle_kernels::hip::args::{Address, FastDivmod64, SortArgs, BLOCK, SORT_TILE_SIZE};
use candle_kernels::hip::table::{self, SortMerge, SortTile};

impl Launcher<'_> {
    pub(super) fn arg_sort(&mut self, descending: bool, src: &View, dst: &View) -> Result<()> {
        let tile = SORT_TILE_SIZE as usize;
        let src = self.contiguous(src)?;
        let length = src.dims[src.rank() - 1];
        let (rows, tiles) = (src.count() / length, length.div_ceil(tile));
        // An entry is a key and a position of the same size.
        let key = if src.dtype.size() == 8 {
            DType::I64
        } else {
            DType::U32
        };

        let mut run = length.next_power_of_two().min(tile);
        let mut args = SortArgs {
            src: src.address(),
            rows: rows as u64,
            length: FastDivmod64::new(length),
            tiles: FastDivmod64::new(tiles),
            run_shift: run.ilog2(),
            descending: descending.into(),
            ..SortArgs::default()
        };
        let mut kernel = self.kernel(table::SORT_TILE, SortTile::Keys, src.dtype)?;
        let mut threads = (rows * tiles * run).div_ceil(tile) * BLOCK as usize;
        // Each pass reads the entries that the last one wrote, and writes the others.
        let mut entries = [Address(0); 2];
        while run < length {
            if entries[0] == Address(0) {
                entries[0] = self.scratch(key, &[rows, length, 2])?.address();
            }
            args.entries = entries[0];
            self.launch(&kernel, threads, &args)?;
            kernel = self.kernel(table::SORT_MERGE, SortMerge::Keys, key)?;
            (threads, args.src, args.run_shift) = (src.count(), args.entries, run.ilog2());
            entries.reverse();
            run *= 2;
        }
        (args.entries, args.positions) = (Address(0), dst.address());
        self.launch(&kernel, threads, &args)
    }
}
