//! A program's weights in a GPU's memory. Sessions of one file share those that they both use.

use super::GpuBackend;
use crate::backend::{Address, Backend, Memory, Weights};
use crate::{Bundle, Device, Result, lock};
use migx_format::{Program, Span, WEIGHT_ALIGNMENT};
use std::sync::{Arc, Mutex, Weak};

static RESIDENCES: Mutex<Vec<Weak<Residence>>> = Mutex::new(Vec::new());

/// What the sessions of one file have on one device.
struct Residence {
    bundle: Bundle,
    owner: Owner,
    /// Locked during an upload, so that sessions that start together make one.
    uploads: Mutex<Vec<Weak<Upload>>>,
}

/// A device, and an address in its driver: two copies of a driver do not know each other's memory.
type Owner = (Device, usize);

/// Some weights in one allocation.
struct Upload {
    /// Each run of neighbouring weights and its address, in the order of the section.
    runs: Vec<(Span, Address)>,
    _memory: Memory,
}

struct UploadedWeights {
    uploads: Vec<Arc<Upload>>,
    _residence: Arc<Residence>,
}

/// Uploads those of the program's weights that no other session has on the device.
pub(super) fn place(
    bundle: &Bundle,
    program: &Program,
    backend: &GpuBackend,
) -> Result<Box<dyn Weights>> {
    let owner = (backend.device(), backend.gpu.api().synchronize_stream as usize);
    let residence = Residence::of(bundle, owner);
    let mut known = lock(&residence.uploads);
    known.retain(|upload| upload.strong_count() > 0);
    let mut missing = sorted(program.weights().collect());
    let mut uploads = Vec::new();
    for upload in known.iter().filter_map(Weak::upgrade) {
        let count = missing.len();
        missing.retain(|&span| upload.address(span).is_none());
        uploads.extend((missing.len() < count).then_some(upload));
    }
    // What no other entry can use lies apart, so that it is freed with this entry's sessions.
    let of_others = sorted(weights_of_other_entries(bundle, program).collect());
    let (common, own): (Vec<_>, Vec<_>) =
        missing.into_iter().partition(|span| of_others.binary_search(span).is_ok());
    for spans in [common, own].iter().filter(|spans| !spans.is_empty()) {
        let upload = Arc::new(Upload::new(bundle.weights(), spans, backend)?);
        known.push(Arc::downgrade(&upload));
        uploads.push(upload);
    }
    drop(known);
    Ok(Box::new(UploadedWeights { uploads, _residence: residence }))
}

fn weights_of_other_entries(bundle: &Bundle, program: &Program) -> impl Iterator<Item = Span> {
    let others = bundle.all_entries().iter().filter(|entry| entry.name != bundle.entry_name());
    let programs = others.flat_map(|entry| &entry.programs);
    programs.filter(|other| other.target == program.target).flat_map(Program::weights)
}

/// Without the empty ones.
fn sorted(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| span.length > 0);
    spans.sort_unstable();
    spans
}

impl Residence {
    fn of(bundle: &Bundle, owner: Owner) -> Arc<Self> {
        let mut all = lock(&RESIDENCES);
        all.retain(|residence| residence.strong_count() > 0);
        let mut living = all.iter().filter_map(Weak::upgrade);
        let found = living.find(|it| it.owner == owner && it.bundle.is_same_file(bundle));
        found.unwrap_or_else(|| {
            let new = Arc::new(Self { bundle: bundle.clone(), owner, uploads: Mutex::default() });
            all.push(Arc::downgrade(&new));
            new
        })
    }
}

impl Upload {
    /// The spans are sorted, and there is at least one.
    fn new(section: &[u8], spans: &[Span], backend: &dyn Backend) -> Result<Self> {
        let spans = merged(spans);
        let padded = |span: &Span| span.length.next_multiple_of(WEIGHT_ALIGNMENT);
        let memory = backend.allocate(spans.iter().map(padded).sum::<u64>() as usize)?;
        let mut address = memory.address;
        let mut runs = Vec::new();
        let mut pieces = Vec::new();
        for span in spans {
            runs.push((span, address));
            pieces.push((address, &section[span.range()]));
            address += padded(&span);
        }
        backend.upload(&pieces)?;
        Ok(Self { runs, _memory: memory })
    }

    fn address(&self, span: Span) -> Option<Address> {
        let after = self.runs.partition_point(|(run, _)| run.offset <= span.offset);
        let (run, address) = self.runs[..after].last()?;
        (span.range().end <= run.range().end).then_some(address + (span.offset - run.offset))
    }
}

impl Weights for UploadedWeights {
    fn address(&self, span: Span) -> Address {
        let address = self.uploads.iter().find_map(|upload| upload.address(span));
        address.expect("each of the program's weights was uploaded")
    }
}

/// Joins the neighbours among sorted spans.
fn merged(spans: &[Span]) -> Vec<Span> {
    let mut merged: Vec<Span> = Vec::new();
    for &span in spans {
        match merged.last_mut() {
            Some(last) if span.offset < last.offset + last.length + WEIGHT_ALIGNMENT => {
                last.length = last.length.max(span.offset + span.length - last.offset);
            }
            _ => merged.push(span),
        }
    }
    merged
}
