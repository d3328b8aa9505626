//! Puts one program's weights where its device can read them.

use crate::backend::{Address, Backend, Memory};
use crate::{Bundle, Device, Result};
use migx_format::{Buffer, Program, Span, WEIGHT_ALIGNMENT};

pub(crate) struct Weights {
    /// For each run of neighbouring weights: its offset in the section, and its address.
    runs: Vec<(u64, Address)>,
    _memory: Option<Memory>,
}

impl Weights {
    /// A CPU reads the bundle in place. A GPU gets the parts that this program uses.
    pub fn place(bundle: &Bundle, program: &Program, backend: &dyn Backend) -> Result<Self> {
        let section = bundle.weights();
        if backend.device() == Device::Cpu {
            let runs = vec![(0, section.as_ptr().expose_provenance() as Address)];
            return Ok(Self { runs, _memory: None });
        }
        let spans = merged_spans(program);
        let padded = |span: &Span| span.length.next_multiple_of(WEIGHT_ALIGNMENT);
        let bytes = spans.iter().map(padded).sum::<u64>() as usize;
        let memory = if bytes == 0 { None } else { Some(backend.allocate(bytes)?) };
        let mut address = memory.as_ref().map_or(0, |memory| memory.address);
        let mut runs = Vec::new();
        let mut pieces = Vec::new();
        for span in &spans {
            runs.push((span.offset, address));
            pieces.push((address, &section[span.range()]));
            address += padded(span);
        }
        if !pieces.is_empty() {
            backend.upload(&pieces)?;
        }
        Ok(Self { runs, _memory: memory })
    }

    /// The address of one of the program's weights that is not empty.
    pub fn address(&self, span: Span) -> Address {
        let run = self.runs.partition_point(|&(offset, _)| offset <= span.offset);
        let (offset, address) = self.runs[run - 1];
        address + (span.offset - offset)
    }
}

fn merged_spans(program: &Program) -> Vec<Span> {
    let spans = program.buffers.iter().filter_map(|buffer| match *buffer {
        Buffer::Weight(span) if span.length > 0 => Some((span.offset, span.length)),
        _ => None,
    });
    let mut spans: Vec<_> = spans.collect();
    spans.sort_unstable();
    let mut merged: Vec<Span> = Vec::new();
    for (offset, length) in spans {
        match merged.last_mut() {
            Some(last) if offset < last.offset + last.length + WEIGHT_ALIGNMENT => {
                last.length = last.length.max(offset + length - last.offset);
            }
            _ => merged.push(Span { offset, length }),
        }
    }
    merged
}
