//! What loading a GGUF file costs, whatever its header lists.

use crate::{on_a_small_gpu, MIB};
use candle_core::quantized::gguf_file::{Content, TensorInfo, VersionedMagic};
use candle_core::quantized::GgmlDType;
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Cursor;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Work on all the tensors for each one shows in the bytes that it allocates, with no clock.
struct Counting;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        System.alloc(layout)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        System.dealloc(pointer, layout)
    }
}

/// Of `count` Q4_0 tensors of `weights` each, which are `spacing` bytes apart.
fn header(count: usize, weights: usize, spacing: usize) -> Content {
    let info = |number: usize| TensorInfo {
        ggml_dtype: GgmlDType::Q4_0,
        shape: weights.into(),
        offset: (number * spacing) as u64,
    };
    Content {
        magic: VersionedMagic::GgufV3,
        metadata: Default::default(),
        tensor_infos: (0..count)
            .map(|number| (number.to_string(), info(number)))
            .collect(),
        tensor_data_offset: 0,
    }
}

#[test]
fn work_is_linear_in_the_tensors() {
    on_a_small_gpu(|device| {
        let allocated_for = |count: usize| -> anyhow::Result<usize> {
            let (content, mut file) = (header(count, 0, 32), Cursor::new(vec![0; 32 * count]));
            let before = ALLOCATED.load(Relaxed);
            for name in content.tensor_infos.keys() {
                content.tensor(&mut file, name, device)?;
            }
            Ok(ALLOCATED.load(Relaxed) - before)
        };
        let (few, many) = (allocated_for(400)?, allocated_for(4000)?);
        assert!(
            many < 15 * few,
            "{few} bytes for 400 tensors, and {many} for 4000"
        );
        Ok(())
    });
}

#[test]
fn memory_is_bounded_by_what_the_file_holds() {
    on_a_small_gpu(|device| {
        let (weights, bytes) = (32 << 10, 18 << 10);
        let (content, mut file) = (header(3000, weights, bytes), Cursor::new(vec![0; bytes]));
        let _first = content.tensor(&mut file, "0", device)?;
        assert!(device.as_rocm_device()?.memory_use().peak <= 2 * MIB);
        crate::assert_error(content.tensor(&mut file, "1", device), "truncated");
        Ok(())
    });
}
