//! A loaded code object, and its instructions, decoded a basic block at a time on first use.

use crate::allocations;
use crate::config::CONFIG;
use crate::disassembler::disassemble;
use crate::isa::{self, Decoded, Step};
use crate::target::Target;
use kernel_cost::{Effect, Hardware, Issue};
use object::elf::{FileHeader64, PT_LOAD, SHT_DYNSYM, STT_FUNC, STT_OBJECT};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::LittleEndian as LE;
use std::collections::BTreeMap;
use std::error::Error;
use std::sync::OnceLock;
use wait_counters::Generation;

const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;
const WORDS_PER_PAGE: usize = 1024;

pub struct Symbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

impl Symbol {
    /// The kernel's name, if this symbol is a kernel descriptor.
    pub fn kernel_name(&self) -> Option<&str> {
        self.name.strip_suffix(".kd")
    }
}

/// Instructions up to the next one that may branch or wait.
pub struct Block {
    pub steps: Vec<Step>,
    /// The address of each step.
    pub addresses: Vec<u64>,
    /// Counts those that need no step too.
    pub instructions: u64,
    pub end: u64,
    pub waits: wait_counters::Block,
    /// These two stay empty unless costs are counted.
    pub issue: Issue,
    pub marks: Vec<Mark>,
}

/// An instruction that the recorder of costs must hear of.
pub struct Mark {
    /// How many of the block's steps have run once it has.
    pub steps: usize,
    pub site: u32,
    pub effect: Effect,
}

type Page = Box<[OnceLock<Box<Block>>]>;

pub struct CodeObject {
    pub target: &'static Target,
    /// Kernel descriptors and variables, by address.
    pub symbols: Vec<Symbol>,
    functions: Vec<Symbol>,
    base: u64,
    size: usize,
    /// Two levels, because rocBLAS loads tens of megabytes to run a few kilobytes.
    blocks: Vec<OnceLock<Page>>,
}

impl CodeObject {
    pub fn load(file: &[u8], target: &'static Target) -> Result<Self, Box<dyn Error>> {
        let header = FileHeader64::<LE>::parse(file)?;
        let segments = header.program_headers(LE, file)?;
        let loaded = || {
            segments
                .iter()
                .filter(|segment| segment.p_type(LE) == PT_LOAD)
        };
        let size = loaded()
            .map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)))
            .max()
            .ok_or("no segment to load")?;
        let base = allocations::allocate(size, None).ok_or("out of memory")?;
        let size = size as usize;
        let pages = size.div_ceil(4 * WORDS_PER_PAGE);
        let mut code = CodeObject {
            target,
            symbols: Vec::new(),
            functions: Vec::new(),
            base,
            size,
            blocks: (0..pages).map(|_| OnceLock::new()).collect(),
        };
        // SAFETY: just allocated, and not yet shared.
        let image = unsafe { std::slice::from_raw_parts_mut(base as *mut u8, size) };
        let mut write = |offset: u64, bytes: &[u8]| {
            let to = image.get_mut(offset as usize..)?.get_mut(..bytes.len())?;
            to.copy_from_slice(bytes);
            Some(())
        };
        for segment in loaded() {
            let bytes = segment.data(LE, file).map_err(|()| "truncated segment")?;
            write(segment.p_vaddr(LE), bytes).ok_or("segment outside the image")?;
        }

        let sections = header.sections(LE, file)?;
        let symbols = sections.symbols(LE, file, SHT_DYNSYM)?;
        for symbol in symbols.iter() {
            let list = match symbol.st_type() {
                STT_OBJECT => &mut code.symbols,
                STT_FUNC => &mut code.functions,
                _ => continue,
            };
            list.push(Symbol {
                name: String::from_utf8_lossy(symbols.symbol_name(LE, symbol)?).into(),
                address: base + symbol.st_value(LE),
                size: symbol.st_size(LE),
            });
        }
        code.symbols.sort_by_key(|symbol| symbol.address);
        for section in sections.iter() {
            for relocation in section.rela(LE, file)?.map_or(&[][..], |(list, _)| list) {
                let offset = match relocation.r_type(LE, false) {
                    R_AMDGPU_RELATIVE64 => 0,
                    R_AMDGPU_ABS64 => {
                        let index = object::SymbolIndex(relocation.r_sym(LE, false) as usize);
                        symbols.symbol(index)?.st_value(LE)
                    }
                    other => return Err(format!("unknown relocation type {other}").into()),
                };
                let value = (base + offset).wrapping_add_signed(relocation.r_addend.get(LE));
                write(relocation.r_offset.get(LE), &value.to_le_bytes())
                    .ok_or("relocation outside the image")?;
            }
        }
        Ok(code)
    }

    pub fn kernel_name(&self, descriptor: u64) -> Option<&str> {
        let index = self
            .symbols
            .binary_search_by_key(&descriptor, |symbol| symbol.address);
        self.symbols[index.ok()?].kernel_name()
    }

    /// `None` when the address is outside this code object.
    #[inline]
    pub fn block(&self, address: u64) -> Option<&Block> {
        let word = address.wrapping_sub(self.base) as usize / 4;
        let page = self
            .blocks
            .get(word / WORDS_PER_PAGE)?
            .get_or_init(|| (0..WORDS_PER_PAGE).map(|_| OnceLock::new()).collect());
        Some(page[word % WORDS_PER_PAGE].get_or_init(|| Box::new(self.decode_block(address))))
    }

    /// The instruction's text, and its address as `llvm-objdump` shows it.
    pub fn describe(&self, address: u64) -> String {
        let text = disassemble(self.target, self.bytes_at(address))
            .unwrap_or_default()
            .0;
        format!("`{text}` at {:#x}", address.wrapping_sub(self.base))
    }

    /// An instruction's address within the code object.
    pub fn site(&self, address: u64) -> u32 {
        address.wrapping_sub(self.base) as u32
    }

    pub fn describe_site(&self, site: u32) -> String {
        self.describe(self.base + u64::from(site))
    }

    /// Decodes every function, and gives one example for each reason why that failed.
    pub fn unsupported_instructions(&self) -> Vec<String> {
        let mut by_reason = BTreeMap::new();
        for function in &self.functions {
            let mut address = function.address;
            while address < function.address + function.size {
                let (_, decoded, size) = self.decode(address);
                if let Err(reason) = decoded {
                    by_reason.entry(reason).or_insert_with(|| {
                        format!("{} in {}", self.describe(address), function.name)
                    });
                }
                address += size;
            }
        }
        by_reason
            .iter()
            .map(|(reason, example)| format!("{reason}: {example}"))
            .collect()
    }

    fn bytes_at(&self, address: u64) -> &[u8] {
        const LONGEST_INSTRUCTION: usize = 20;
        let left = self
            .size
            .saturating_sub(address.wrapping_sub(self.base) as usize);
        // SAFETY: the range lies in the image, which lives as long as `self`.
        unsafe { std::slice::from_raw_parts(address as _, left.min(LONGEST_INSTRUCTION)) }
    }

    /// The instruction's text, meaning and size.
    fn decode(&self, address: u64) -> (String, Result<Decoded, String>, u64) {
        let bytes = self.bytes_at(address);
        match (disassemble(self.target, bytes), bytes.first_chunk()) {
            (Some((text, size)), Some(&word)) => {
                let (word, size) = (u32::from_le_bytes(word), size as u64);
                let decoded = isa::decode(&text, word, address + size, self.target.family);
                (text, decoded, size)
            }
            _ => {
                let reason = format!("not a {} instruction", self.target.name);
                (String::new(), Err(reason), 4)
            }
        }
    }

    fn decode_block(&self, start: u64) -> Block {
        let mut block = Block {
            steps: Vec::new(),
            addresses: Vec::new(),
            instructions: 0,
            end: start,
            waits: wait_counters::Block::new(Generation::of(self.target.name)),
            issue: Issue::default(),
            marks: Vec::new(),
        };
        let hardware = CONFIG.counts_cost().then(|| Hardware::of(self.target.name));
        loop {
            let address = block.end;
            let (text, decoded, size) = self.decode(address);
            block.waits.push(address, &text);
            block.end += size;
            block.instructions += 1;
            if let Some(hardware) = &hardware {
                block.issue.add(&text, hardware);
                let has_step = !matches!(decoded, Ok(Decoded::Nothing));
                block
                    .marks
                    .extend(Effect::of(&text, hardware).map(|effect| Mark {
                        steps: block.steps.len() + usize::from(has_step),
                        site: self.site(address),
                        effect,
                    }));
            }
            let (step, last): (Step, _) = match decoded {
                Ok(Decoded::Nothing) => continue,
                Ok(Decoded::Plain(step)) => (step, false),
                Ok(Decoded::Control(step)) => (step, true),
                Err(reason) => (Box::new(move |_, _| Err(reason.clone().into())), true),
            };
            block.steps.push(step);
            block.addresses.push(address);
            if last {
                return block;
            }
        }
    }
}

impl Drop for CodeObject {
    fn drop(&mut self) {
        allocations::free(self.base);
    }
}
