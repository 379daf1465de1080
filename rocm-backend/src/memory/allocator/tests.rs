use super::Packing::Loose;
use super::*;
use crate::memory::WeightSizes;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

const MB: usize = 1 << 20;

/// Hands out adjacent segments, so that a merge across two of them would show.
struct Driver {
    capacity: usize,
    next: Cell<u64>,
    segments: RefCell<BTreeMap<Address, usize>>,
}

impl Driver {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            capacity,
            next: Cell::new(1 << 32),
            segments: RefCell::default(),
        }
    }

    fn sizes(&self) -> Vec<usize> {
        self.segments.borrow().values().copied().collect()
    }
}

impl DeviceMemory for Driver {
    fn reserve(&self, bytes: usize) -> Result<Option<Address>> {
        Ok((bytes <= self.available()?).then(|| {
            let address = Address(self.next.replace(self.next.get() + bytes as u64));
            self.segments.borrow_mut().insert(address, bytes);
            address
        }))
    }

    fn release(&self, segment: Address) -> Result<()> {
        self.segments
            .borrow_mut()
            .remove(&segment)
            .expect("a live segment");
        Ok(())
    }

    fn available(&self) -> Result<usize> {
        Ok(self.capacity - self.sizes().iter().sum::<usize>())
    }
}

#[test]
fn random_use_never_overlaps_and_merges_back() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(64 * MB));
    let (mut live, mut state) = (Vec::<Block>::new(), 1u64);
    for _ in 0..5000 {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        let draw = (state >> 33) as usize;
        if live.len() > draw % 100 {
            allocator.free(live.swap_remove(draw / 100 % live.len()));
            continue;
        }
        let bytes = 1 + draw % (1 << (draw % 25));
        let block = allocator.allocate(bytes, Loose, &driver).unwrap();
        assert!(block.size >= bytes && block.address.0.is_multiple_of(ALIGNMENT as u64));
        assert!(live
            .iter()
            .all(|other| other.end() <= block.address || block.end() <= other.address));
        let segment_end = block.segment.0 + driver.segments.borrow()[&block.segment] as u64;
        assert!(block.segment <= block.address && block.end().0 <= segment_end);
        live.push(block);
    }
    live.into_iter().for_each(|block| allocator.free(block));
    allocator.trim_to(0, &driver).unwrap();
    assert_eq!(
        (
            allocator.usage.live,
            allocator.usage.reserved,
            driver.sizes()
        ),
        (0, 0, vec![])
    );
}

#[test]
fn long_lived_tensors_do_not_each_pin_a_large_segment() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(6144 * MB));
    for _ in 0..44 {
        let passing = allocator.allocate(256 * MB, Loose, &driver).unwrap();
        allocator.free(passing);
        allocator.allocate(10 * MB, Loose, &driver).unwrap();
    }
    assert_eq!(allocator.usage.peak, (256 + 44 * 10) * MB);
}

/// As when a model's weights are cast one by one, with the embedding table first.
#[test]
fn a_large_segment_that_stays_idle_does_not_add_to_the_peak() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(6144 * MB));
    let mut cast = |bytes| {
        let source = allocator.allocate(2 * bytes, Loose, &driver).unwrap();
        allocator.allocate(bytes, Loose, &driver).unwrap();
        allocator.free(source);
    };
    cast(500 * MB);
    (0..40).for_each(|_| [32, 8, 2].into_iter().for_each(|size| cast(size * MB)));
    let MemoryUse { live, peak, .. } = allocator.usage;
    assert!(peak <= live + 128 * MB, "{peak} for {live}");
}

#[test]
fn repeated_work_of_mixed_sizes_stops_calling_the_driver() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(6144 * MB));
    let calls = [0; 4].map(|_| {
        let before = allocator.driver_allocations;
        for sizes in [&[1000][..], &[10; 50]] {
            let allocate = |size| allocator.allocate(size * MB, Loose, &driver).unwrap();
            let blocks = Vec::from_iter(sizes.iter().map(allocate));
            blocks.into_iter().for_each(|block| allocator.free(block));
        }
        allocator.driver_allocations - before
    });
    assert_eq!(calls, [51, 1, 0, 0]);
}

#[test]
fn a_growing_tensor_fills_its_segments_before_it_takes_larger_ones() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(6144 * MB));
    let mut old = None;
    for bytes in (MB + ALIGNMENT..=2 * MB).step_by(16 << 10) {
        let new = allocator.allocate(bytes, Loose, &driver).unwrap();
        if let Some(old) = old.replace(new) {
            allocator.free(old);
        }
    }
    assert_eq!(driver.sizes(), [2 * MB; 2]);
}

#[test]
fn ever_larger_requests_leave_a_bounded_cache() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(64 * MB));
    for round in 1..=2000 {
        let block = allocator.allocate(round * 40960, Loose, &driver).unwrap();
        assert!(allocator.usage.reserved <= 64 * MB + block.segment_size);
        allocator.free(block);
    }
}

#[test]
fn the_cache_is_freed_before_memory_runs_out() {
    let (driver, mut allocator) = (Driver::with_capacity(24 * MB), Allocator::new(24 * MB));
    let cached = allocator.allocate(10 * MB, Loose, &driver).unwrap();
    allocator.free(cached);
    allocator.allocate(16 * MB, Loose, &driver).unwrap();
    match allocator.allocate(9 * MB, Loose, &driver) {
        Err(Error::OutOfMemory { asked, held, free }) => {
            assert_eq!([asked, held, free], [9 * MB, 16 * MB, 8 * MB])
        }
        other => panic!("{other:?}"),
    }
    assert!(matches!(
        allocator.allocate(usize::MAX, Loose, &driver),
        Err(Error::OutOfMemory { .. })
    ));
    allocator.allocate(MB, Loose, &driver).unwrap();
}

#[test]
fn exact_mode_makes_one_allocation_a_block() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(64 * MB));
    allocator.exact = true;
    let first = allocator.allocate(3, Loose, &driver).unwrap();
    allocator.allocate(1001, Loose, &driver).unwrap();
    assert_eq!(driver.sizes(), [3, 1001]);
    allocator.free(first);
    allocator.allocate(2, Loose, &driver).unwrap();
    assert_eq!(driver.sizes(), [1001, 2]);
}

#[test]
fn a_models_weights_waste_little() {
    // Layers, width, vocabulary, and the rows of each matrix in a layer.
    let smollm2_135m = (30, 576, 49152, [576, 192, 192, 576, 1536, 1536, 1536]);
    let smollm2_360m = (32, 960, 49152, [960, 320, 320, 960, 2560, 2560, 2560]);
    let llama_7b = (
        32,
        4096,
        32000,
        [4096, 4096, 4096, 4096, 11008, 11008, 11008],
    );
    let experts = (
        48,
        2048,
        151936,
        [4096, 512, 512, 4096, 98304, 98304, 98304],
    );
    for (layers, width, words, rows) in [smollm2_135m, smollm2_360m, llama_7b, experts] {
        // Q4_0 and Q8_0.
        for block in [18, 34] {
            let driver = Driver::with_capacity(usize::MAX);
            let mut allocator = Allocator::new(64 * MB);
            let rows = [vec![words], rows.repeat(layers)].concat();
            let sizes = || rows.iter().map(|rows| rows * width / 32 * block);
            for bytes in sizes() {
                let packing = WeightSizes::new(sizes(), sizes().sum()).packing(bytes);
                allocator.allocate(bytes, packing, &driver).unwrap();
            }
            let (file, reserved) = (sizes().sum::<usize>(), allocator.usage.reserved);
            assert!(reserved - file < file * 3 / 100, "{reserved} for {file}");
        }
    }
}

/// An integrated GPU may report only its carve-out, and still have the memory.
#[test]
fn the_driver_is_asked_whatever_it_reports() {
    struct Modest(Driver);
    impl DeviceMemory for Modest {
        fn reserve(&self, bytes: usize) -> Result<Option<Address>> {
            self.0.reserve(bytes)
        }
        fn release(&self, segment: Address) -> Result<()> {
            self.0.release(segment)
        }
        fn available(&self) -> Result<usize> {
            Ok(15_500 * MB)
        }
    }
    let driver = Modest(Driver::with_capacity(96_000 * MB));
    Allocator::new(15_500 * MB / 4)
        .allocate(20_000 * MB, Loose, &driver)
        .unwrap();
    assert_eq!(driver.0.sizes(), [20_000 * MB]);
}

#[test]
fn a_dropped_embedding_table_makes_way_for_small_tensors() {
    let (driver, mut allocator) = (
        Driver::with_capacity(usize::MAX),
        Allocator::new(usize::MAX),
    );
    let packing = WeightSizes::new([200 * MB, 200 * MB, MB, MB], 402 * MB).packing(200 * MB);
    let table = allocator.allocate(200 * MB, packing, &driver).unwrap();
    allocator.free(table);
    allocator.allocate(1000, Loose, &driver).unwrap();
    assert_eq!(driver.sizes(), [2 * MB]);
    assert_eq!(allocator.usage.peak, 200 * MB);
}

#[test]
fn a_small_tensor_takes_part_of_a_large_segment_only_when_nothing_else_is_left() {
    let (driver, mut allocator) = (Driver::with_capacity(64 * MB), Allocator::new(64 * MB));
    let large = allocator.allocate(40 * MB, Loose, &driver).unwrap();
    allocator.free(large);
    allocator.allocate(MB + 256, Loose, &driver).unwrap();
    let larger = allocator.allocate(62 * MB, Loose, &driver).unwrap();
    assert_eq!(driver.sizes(), [2 * MB, 62 * MB]);

    allocator.free(larger);
    allocator.allocate(20 * MB, Loose, &driver).unwrap();
    let block = allocator.allocate(3 * MB, Loose, &driver).unwrap();
    assert_eq!(block.segment, larger.segment);
}

/// Each layer's keys and values are copied to a longer tensor for each token.
#[test]
fn growing_caches_ask_the_driver_a_logarithmic_number_of_times() {
    // The last has more outgrown segments than the cache may keep.
    for (token_bytes, idle) in [
        (256, 6144),
        (1024, 6144),
        (16 << 10, 6144),
        (16 << 10, 1024),
    ] {
        let (driver, mut allocator) =
            (Driver::with_capacity(usize::MAX), Allocator::new(idle * MB));
        let mut caches = [None; 64];
        let mut calls_for = |tokens: std::ops::Range<usize>| {
            let before = allocator.driver_allocations;
            for length in tokens {
                for layer in caches.as_chunks_mut::<2>().0 {
                    let new = [0; 2].map(|_| {
                        allocator
                            .allocate(length * token_bytes, Loose, &driver)
                            .ok()
                    });
                    std::mem::replace(layer, new)
                        .into_iter()
                        .flatten()
                        .for_each(|old| allocator.free(old));
                }
                allocator.trim(&driver).unwrap();
            }
            allocator.driver_allocations - before
        };
        calls_for(1..500);
        // A doubling is just over three steps of a quarter, each with one more pair than there is.
        for tokens in [500..1000, 1000..2000, 2000..4000, 4000..8000] {
            let calls = calls_for(tokens.clone());
            assert!(
                calls <= 4 * 66,
                "{calls} calls for {tokens:?} of {token_bytes} bytes"
            );
        }
    }
}

/// Each of 64 tensors moves to a block that is an eighth larger, again and again.
#[test]
fn caches_with_room_reuse_the_memory_that_they_leave() {
    let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(6144 * MB));
    let (mut caches, mut bytes) = ([None; 64], MB / 8);
    while bytes < 64 * MB {
        for cache in &mut caches {
            let new = allocator
                .allocate(bytes, Packing::Growing, &driver)
                .unwrap();
            cache
                .replace(new)
                .into_iter()
                .for_each(|old| allocator.free(old));
        }
        let MemoryUse { live, peak, .. } = allocator.usage;
        assert!(peak <= live + live / 2 + 8 * MB, "{peak} for {live}");
        bytes += bytes / 8;
    }
}

#[test]
fn a_header_that_lists_more_than_its_file_holds_reserves_no_more_than_the_file() {
    for bytes in [1000, 5 * MB] {
        let (driver, mut allocator) = (Driver::with_capacity(usize::MAX), Allocator::new(0));
        let packing = WeightSizes::new(vec![bytes; 100_000], bytes).packing(bytes);
        allocator.allocate(bytes, packing, &driver).unwrap();
        assert!(allocator.usage.reserved <= bytes + 2 * MB);
    }
}
