//! Addressing for global, flat, scratch, buffer and scalar memory instructions.

use super::atomic::Atomic;
use super::lane::{Kind, Lane};
use super::step::{sequence, unknown, Decode, Step};
use super::syntax::{Instruction, Place, Scalar};
use super::transfer::{Addresses, Transfer, Width};
use crate::machine::{
    lanes_of, sgpr, vgpr, Access, Fault, Group, Row, Wave, LANES, LDS_APERTURE, SCRATCH_APERTURE,
};
use std::array::from_fn;

const ADDS_LANE_ID: u32 = 1 << 23;
/// The buffer resource through which gfx9 and gfx10 kernels reach scratch.
pub const SCRATCH_RESOURCE: [u32; 4] = [0, 0, u32::MAX, ADDS_LANE_ID];

/// Drops the cache hints. Returns whether they ask an atomic for the old value.
fn take_cache_policy(i: &mut Instruction) -> bool {
    for hint in ["slc", "dlc", "sc1", "scc", "nt", "nv", "scope"] {
        i.modifier(hint);
    }
    i.flag("glc") | i.flag("sc0") | i.modifier("th").is_some_and(|hint| hint.contains("RETURN"))
}

pub fn scalar_load(name: &str, i: &mut Instruction) -> Decode {
    let Some(width) = Width::parse(&name["s_load_".len()..], i.family) else {
        return unknown(name);
    };
    take_cache_policy(i);
    let (to, base, offset) = (usize::from(i.sgpr()?), i.sgpr()?, i.scalar(Kind::B32)?);
    let extra = i.number("offset")?.unwrap_or(0);
    let alignment = width.bytes.min(4);
    Ok(Box::new(move |wave, group| {
        let offset = match offset {
            Scalar::Register(register) => wave.sgpr(register).into(),
            Scalar::Constant(offset) => offset,
        };
        let address = wave
            .sgpr_pair(base)
            .wrapping_add(offset)
            .wrapping_add_signed(extra)
            & !(alignment - 1);
        // The compiler widens a scalar load up to its alignment, which cannot cross a page.
        let may_be_widened = address.is_multiple_of(width.bytes.next_power_of_two());
        group.global.check(
            address,
            if may_be_widened { 1 } else { width.bytes },
            Access::Read,
        )?;
        group.counters.bytes_read += width.bytes;
        if let Some(recorder) = &mut group.recorder {
            recorder.touch_scalar(address, width.bytes);
        }
        let registers = &mut wave.sgprs[to..to + width.words()];
        // SAFETY: checked above.
        unsafe {
            registers
                .as_mut_ptr()
                .cast::<u8>()
                .copy_from(address as _, width.bytes as usize)
        };
        registers[0] = width.extend(registers[0]);
        Ok(())
    }))
}

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    if name == "global_load_tr_b128" {
        let to = i.operands.front().ok_or("no result")?.vgpr()?;
        return Ok(sequence(vec![
            decode("global_load_b128", i)?,
            transpose_halves(to),
        ]));
    }
    let [space, action, shape] = name.splitn(3, '_').collect::<Vec<_>>()[..] else {
        return unknown(name);
    };
    let returns = take_cache_policy(i);
    let to_lds = name == "buffer_load_b32" && i.flag("lds");
    // A buffer's data comes first. Elsewhere a result comes first, and data follows the address.
    let data_position = usize::from(space != "buffer");
    let data = |i: &mut Instruction| i.operands.remove(data_position).ok_or("no data")?.vgpr();
    let width = Width::parse(shape, i.family).filter(|width| width.bytes <= 16);
    let transfer = match (action, width, Atomic::parse(shape)) {
        ("load", Some(width), _) => Transfer::Load {
            to: if to_lds { vgpr::SPARE } else { i.vgpr()? },
            width,
        },
        ("store", Some(width), _) => Transfer::Store {
            from: data(i)?,
            width,
        },
        ("atomic", _, Some(atomic)) => {
            let old_to = (returns && space != "buffer")
                .then(|| i.vgpr())
                .transpose()?;
            let data = data(i)?;
            let comparand = if atomic.compares {
                data + atomic.bytes as usize / 4
            } else {
                data
            };
            Transfer::Atomic {
                atomic,
                data,
                comparand,
                old_to: old_to.or(returns.then_some(data)),
            }
        }
        _ => return unknown(name),
    };
    let offset = i.number("offset")?.unwrap_or(0);
    let vector = i.operand()?.vgpr().ok();
    match space {
        "global" => global(i, transfer, vector.ok_or("no address")?, offset),
        "flat" => Ok(flat(transfer, vector.ok_or("no address")?, offset)),
        "scratch" => {
            let base = i.scalar(Kind::B32)?;
            Ok(each_half(move |wave, _, half| {
                let offsets = offsets(
                    wave,
                    half,
                    vector,
                    base.word(wave).wrapping_add(offset as u32),
                );
                scratch(&transfer, wave, half, &offsets, wave.exec(half))
            }))
        }
        _ if to_lds => Ok(sequence(vec![
            buffer(i, transfer, vector, offset as u32)?,
            spare_to_lds(offset as u32),
        ])),
        _ => buffer(i, transfer, vector, offset as u32),
    }
}

/// Each eight lanes hold the rows of an 8 × 8 matrix of halves, and get its columns.
fn transpose_halves(first: usize) -> Step {
    each_half(move |wave, _, half| {
        let loaded: [Row; 4] = from_fn(|word| wave.vgprs[half][first + word]);
        let element = |lane: usize, row: usize| {
            let column = lane % 8;
            loaded[column / 2].0[lane - column + row] >> (column % 2 * 16) & 0xffff
        };
        for word in 0..4 {
            let pair = |lane| element(lane, 2 * word) | element(lane, 2 * word + 1) << 16;
            wave.vgprs[half][first + word] = Row(from_fn(pair));
        }
        Ok(())
    })
}

fn each_half(
    run: impl Fn(&mut Wave, &mut Group, usize) -> Result<(), Fault> + Send + Sync + 'static,
) -> Step {
    Box::new(move |wave, group| {
        for half in wave.each_half() {
            if wave.exec(half) != 0 {
                run(wave, group, half)?;
            }
        }
        Ok(())
    })
}

#[inline(always)]
fn offsets(wave: &Wave, half: usize, vector: Option<usize>, base: u32) -> Row {
    vector.map_or(Row::splat(base), |register| {
        wave.vgprs[half][register].plus(base)
    })
}

#[inline(always)]
fn pointers(wave: &Wave, half: usize, register: usize, offset: i64) -> Addresses {
    let (low, high) = (&wave.vgprs[half][register], &wave.vgprs[half][register + 1]);
    from_fn(|lane| (low.0[lane].raw() | high.0[lane].raw() << 32).wrapping_add_signed(offset))
}

fn global(i: &mut Instruction, transfer: Transfer, vector: usize, offset: i64) -> Decode {
    let base = i.operand()?.place;
    Ok(each_half(move |wave, group, half| {
        let addresses = match base {
            Place::Sgpr(base) => {
                let (base, row) = (
                    wave.sgpr_pair(base).wrapping_add_signed(offset),
                    &wave.vgprs[half][vector],
                );
                from_fn(|lane| base.wrapping_add(row.0[lane].into()))
            }
            _ => pointers(wave, half, vector, offset),
        };
        let exec = wave.exec(half);
        transfer.with_global(&mut wave.vgprs[half], group, &addresses, exec)
    }))
}

fn flat(transfer: Transfer, vector: usize, offset: i64) -> Step {
    each_half(move |wave, group, half| {
        let (addresses, exec) = (pointers(wave, half, vector, offset), wave.exec(half));
        let [in_lds, in_scratch] = [LDS_APERTURE, SCRATCH_APERTURE].map(|aperture| {
            exec & (0..LANES).fold(0, |lanes, lane| {
                lanes | u32::from(addresses[lane] >> 32 == aperture >> 32) << lane
            })
        });
        let offsets = || Row(addresses.map(|address| address as u32));
        if in_lds != 0 {
            transfer.with_lds(&mut wave.vgprs[half], group, &offsets(), in_lds, wave.index)?;
        }
        if in_scratch != 0 {
            scratch(&transfer, wave, half, &offsets(), in_scratch)?;
        }
        transfer.with_global(
            &mut wave.vgprs[half],
            group,
            &addresses,
            exec & !in_lds & !in_scratch,
        )
    })
}

fn scratch(
    transfer: &Transfer,
    wave: &mut Wave,
    half: usize,
    offsets: &Row,
    active: u32,
) -> Result<(), Fault> {
    let (size, bytes) = (wave.scratch_bytes_per_lane, transfer.bytes());
    if let Some(offset) = lanes_of(active)
        .map(|lane| offsets.0[lane])
        .find(|&offset| u64::from(offset) + bytes > size)
    {
        let access = transfer.access();
        return Err(format!(
            "bad access: {bytes}-byte {access} at offset {offset} of {size} bytes of scratch"
        )
        .into());
    }
    let base = wave.scratch.as_mut_ptr() as u64 + (half * LANES) as u64 * size;
    let offsets = Row(from_fn(|lane| {
        offsets.0[lane].wrapping_add(lane as u32 * size as u32)
    }));
    // SAFETY: each active lane stays within its own part of the wave's scratch.
    unsafe { transfer.apply_at(&mut wave.vgprs[half], base, &offsets, active) }
}

/// Raw buffers only. Each word that lies past the resource's size reads zero or is not written.
fn buffer(i: &mut Instruction, transfer: Transfer, vector: Option<usize>, offset: u32) -> Decode {
    let (resource, scalar_offset) = (i.sgpr()?, i.scalar(Kind::B32)?);
    i.flag("offen");
    Ok(each_half(move |wave, group, half| {
        let base =
            (wave.sgpr_pair(resource) & ((1 << 48) - 1)) + u64::from(scalar_offset.word(wave));
        let exec = wave.exec(half);
        if wave.sgpr(resource + 3) & ADDS_LANE_ID != 0 {
            // The scalar parts count bytes of the whole wave.
            let per_lane = base as u32 / wave.lanes() as u32;
            let offsets = offsets(wave, half, vector, per_lane.wrapping_add(offset));
            return scratch(&transfer, wave, half, &offsets, exec);
        }
        let size = wave
            .sgpr(resource + 2)
            .saturating_sub(scalar_offset.word(wave));
        let offsets = offsets(wave, half, vector, offset);
        let fitting = |bytes: u32| {
            size.checked_sub(bytes)
                .map_or(0, |last| exec & offsets.at_most(last))
        };
        let rows = &mut wave.vgprs[half];
        let mut run = |transfer: Transfer, skip: u64, inside: u32| {
            let addresses = from_fn(|lane| base + skip + u64::from(offsets.0[lane]));
            transfer.with_global(rows, group, &addresses, inside)?;
            transfer.out_of_range(rows, exec & !inside);
            Ok(())
        };
        let bytes = transfer.bytes() as u32;
        let whole = fitting(bytes);
        if whole == exec || bytes <= 4 || transfer.access() == Access::Atomic || whole == fitting(4)
        {
            return run(transfer, 0, whole);
        }
        (0..bytes / 4).try_for_each(|word| {
            run(
                transfer.word(word as usize),
                4 * u64::from(word),
                fitting(4 * word + 4),
            )
        })
    }))
}

/// The second half of a buffer load that goes straight to LDS.
fn spare_to_lds(offset: u32) -> Step {
    let store = Transfer::Store {
        from: vgpr::SPARE,
        width: Width::WORD,
    };
    each_half(move |wave, group, half| {
        let (base, exec) = (
            u32::from(wave.sgpr(sgpr::M0) as u16) + offset,
            wave.exec(half),
        );
        let offsets = Row(from_fn(|lane| base + 4 * (half * LANES + lane) as u32));
        store.with_lds(&mut wave.vgprs[half], group, &offsets, exec, wave.index)
    })
}
