//! The copy engine: one thread that runs copies in the order given.

use super::agent::Agent;
use super::signal::{Condition, Signal};
use super::{answer, now, Status, SUCCESS};
use std::ffi::c_void;
use std::sync::mpsc::{channel, Sender};
use std::sync::LazyLock;

struct Copy {
    rows: Vec<Row>,
    dependencies: Vec<&'static Signal>,
    completion: &'static Signal,
}

struct Row {
    to: usize,
    from: usize,
    size: usize,
}

static ENGINE: LazyLock<Sender<Copy>> = LazyLock::new(|| {
    let (sender, copies) = channel::<Copy>();
    crate::spawn("sim-copy", move || {
        for copy in copies {
            for signal in copy.dependencies {
                signal.wait(|value| Condition::Less.holds(value, 1));
            }
            let start = now();
            for Row { to, from, size } in copy.rows {
                // SAFETY: HIP keeps both ranges alive until the completion signal.
                unsafe { hsa_memory_copy(to as _, from as _, size) };
            }
            copy.completion.complete(start);
        }
    });
    sender
});

unsafe fn submit(
    rows: Vec<Row>,
    count: u32,
    dependencies: *const &'static Signal,
    completion: &'static Signal,
) -> Status {
    let dependencies = (0..count as usize)
        .map(|index| *dependencies.add(index))
        .collect();
    // The receiver lives as long as the process.
    let _ = ENGINE.send(Copy {
        rows,
        dependencies,
        completion,
    });
    SUCCESS
}

#[no_mangle]
unsafe extern "C" fn hsa_memory_copy(to: *mut u8, from: *const u8, size: usize) -> Status {
    to.copy_from(from, size);
    SUCCESS
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_memory_copy_engine_status(
    _to: Agent,
    _from: Agent,
    idle: *mut c_void,
) -> Status {
    answer(idle, 0b11u32)
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_memory_get_preferred_copy_engine(
    _to: Agent,
    _from: Agent,
    preferred: *mut c_void,
) -> Status {
    answer(preferred, 0u32)
}

macro_rules! linear_copies {
    ($($name:ident),*) => {$(
        #[no_mangle]
        unsafe extern "C" fn $name(
            to: usize,
            _to_agent: Agent,
            from: usize,
            _from_agent: Agent,
            size: usize,
            count: u32,
            dependencies: *const &'static Signal,
            completion: &'static Signal,
        ) -> Status {
            submit(vec![Row { to, from, size }], count, dependencies, completion)
        }
    )*};
}

// The second has trailing arguments that choose an engine.
linear_copies!(
    hsa_amd_memory_async_copy,
    hsa_amd_memory_async_copy_on_engine
);

#[repr(C)]
struct Pitched {
    base: usize,
    pitch: usize,
    slice: usize,
}

impl Pitched {
    fn row(&self, origin: &[u32; 3], y: u32, z: u32) -> usize {
        let [x, y, z] = [origin[0], origin[1] + y, origin[2] + z].map(|index| index as usize);
        self.base + x + y * self.pitch + z * self.slice
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_memory_async_copy_rect(
    to: &Pitched,
    to_origin: &[u32; 3],
    from: &Pitched,
    from_origin: &[u32; 3],
    &[width, height, depth]: &[u32; 3],
    _agent: Agent,
    _direction: u32,
    count: u32,
    dependencies: *const &'static Signal,
    completion: &'static Signal,
) -> Status {
    let rows = (0..depth).flat_map(|z| {
        (0..height).map(move |y| Row {
            to: to.row(to_origin, y, z),
            from: from.row(from_origin, y, z),
            size: width as usize,
        })
    });
    submit(rows.collect(), count, dependencies, completion)
}
