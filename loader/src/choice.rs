//! Picks the device and the program.

use crate::backend::{Backend, Fit, has_sources};
use crate::finishing::KernelCompiler;
use crate::platform::Instant;
use crate::{Bundle, Device, Error, ErrorKind, Options, Result, cpu};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Choice {
    pub backend: Arc<dyn Backend>,
    /// The position among the entry's programs.
    pub program: usize,
    pub fit: Fit,
    /// One line for the chosen target, then one for each that was passed over.
    pub reasons: Vec<String>,
    pub driver_startup: Duration,
}

/// Passed in, so that a program that has no use for GPUs links none of their code.
pub(crate) type OpenGpu = fn(Device, &Options) -> Result<Arc<dyn Backend>>;

pub(crate) fn choose(bundle: &Bundle, options: &Options, open_gpu: OpenGpu) -> Result<Choice> {
    let programs = &bundle.entry().programs;
    let devices = match options.device {
        Some(device) => vec![device],
        None => vec![Device::Cuda(0), Device::Hip(0), Device::Cpu],
    };
    let mut refusals: Vec<Option<String>> = vec![None; programs.len()];
    let mut driver_startup = Duration::ZERO;
    // GPUs that the machine has and the bundle is meant for, but that cannot be used.
    let mut unusable = Vec::new();
    for device in devices {
        let own: Vec<usize> = (0..programs.len())
            .filter(|&index| device.is_kind_of(&programs[index].target))
            .collect();
        if own.is_empty() {
            continue;
        }
        let opened = if device == Device::Cpu {
            Ok(cpu::open(options.threads)?)
        } else {
            let start = Instant::now();
            let opened = open_gpu(device, options);
            driver_startup += start.elapsed();
            opened
        };
        let backend = match opened {
            Ok(backend) => backend,
            // A GPU that is there but fails must not turn into a silent run on the CPU.
            Err(error) if options.device.is_some() || error.kind() != ErrorKind::NoDevice => {
                return Err(error);
            }
            Err(error) => {
                own.iter().for_each(|&index| refusals[index] = Some(error.to_string()));
                unusable.extend((!error.is_absence).then(|| (device, error.to_string())));
                continue;
            }
        };
        if let Some((program, fit)) = best_program(bundle, options, &*backend, &own, &mut refusals)
        {
            let mut reasons = vec![explain(bundle, &*backend, program, fit)];
            let better = format!("{} was preferred", programs[program].target);
            let otherwise = options.device.map(|device| format!("{device} was asked for"));
            for (index, refusal) in refusals.iter().enumerate().filter(|row| row.0 != program) {
                let otherwise = otherwise.as_ref().filter(|_| !own.contains(&index));
                let reason = refusal.as_ref().or(otherwise).unwrap_or(&better);
                reasons.push(format!("{}: passed over, as {reason}", programs[index].target));
            }
            warn_of_unusable(&unusable, device, options);
            return Ok(Choice { backend, program, fit, reasons, driver_startup });
        }
        let refusal = own.iter().find_map(|&index| refusals[index].clone());
        unusable.extend(refusal.map(|reason| (device, reason)));
    }
    Err(nothing_fits(bundle, options.device, &refusals))
}

fn warn_of_unusable(unusable: &[(Device, String)], chosen: Device, options: &Options) {
    let Some(warn) = &options.on_warning else { return };
    for (device, reason) in unusable {
        warn(&format!("running on {chosen}, since the bundle cannot run on {device}: {reason}"));
    }
}

/// The first form of a program that works here, in the order that [`Fit`] describes.
fn best_program(
    bundle: &Bundle,
    options: &Options,
    backend: &dyn Backend,
    candidates: &[usize],
    refusals: &mut [Option<String>],
) -> Option<(usize, Fit)> {
    let programs = &bundle.entry().programs;
    let native = backend.target();
    let mut refuse = |index: usize, reason: String| {
        refusals[index] = Some(match &refusals[index] {
            None => format!("{reason} (`--target {native}` suits {})", backend.name()),
            Some(earlier) => format!("{earlier}; {reason}"),
        });
    };
    let mut forms = Vec::new();
    for &index in candidates {
        let program = &programs[index];
        let is_left_out = bundle.linked_code(program).is_some_and(|code| !code.holds(program));
        match backend.fit(program) {
            Ok(_) if is_left_out => refuse(index, "its code is not linked".into()),
            Ok(fit) => {
                forms.push((index, fit));
                if fit != Fit::Source && !program.target.is_cpu() && has_sources(program) {
                    forms.push((index, Fit::Source));
                }
            }
            Err(reason) => refuse(index, reason),
        }
    }
    let preference = |&(index, fit): &(usize, Fit)| {
        let target = &programs[index].target;
        (fit, *target != native, Reverse(target))
    };
    while let Some(best) = forms.iter().copied().min_by_key(preference) {
        match check_form(bundle, options, backend, best.0, best.1) {
            Ok(()) => return Some(best),
            Err(reason) => refuse(best.0, reason),
        }
        forms.retain(|form| *form != best);
    }
    None
}

/// Whether this machine's driver and compiler serve a form that suits the chip.
fn check_form(
    bundle: &Bundle,
    options: &Options,
    backend: &dyn Backend,
    index: usize,
    fit: Fit,
) -> Result<(), String> {
    let program = &bundle.entry().programs[index];
    if fit == Fit::Source {
        let found = KernelCompiler::new(bundle, index, backend.target(), options).least_driver();
        return found
            .and_then(|least| backend.check_driver(least))
            .map_err(|reason| format!("its sources would have to be compiled here, but {reason}"));
    }
    backend.check_driver(program.least_driver)?;
    if fit == Fit::Code {
        return Ok(());
    }
    // Only the driver knows which versions of PTX it reads, so it is given the shortest kernel.
    let kernels = program.kernels.iter();
    let kernels = kernels.filter_map(|it| Some((&it.name, bundle.code(it.portable_code?))));
    match kernels.min_by_key(|(_, ptx)| ptx.len()).map(|(name, ptx)| backend.load(name, ptx)) {
        Some(Err(error)) if error.kind() == ErrorKind::NoDevice => Err(error.to_string()),
        _ => Ok(()),
    }
}

fn explain(bundle: &Bundle, backend: &dyn Backend, program: usize, fit: Fit) -> String {
    let target = &bundle.entry().programs[program].target;
    let how = match fit {
        Fit::Code => "its code runs as it is".into(),
        Fit::PortableCode => format!("the driver compiles its PTX for {}", backend.target()),
        Fit::Source => format!("its sources are compiled for {}", backend.target()),
    };
    format!("{target}: chosen for {} ({}); {how}", backend.device(), backend.name())
}

fn nothing_fits(bundle: &Bundle, device: Option<Device>, refusals: &[Option<String>]) -> Error {
    let wanted = device.map_or("this machine".into(), |device| device.to_string());
    let mut message = format!("the bundle has no code that runs on {wanted}:");
    for (target, refusal) in bundle.targets().iter().zip(refusals) {
        let reason = refusal.as_deref().unwrap_or("it is for another kind of device");
        message += &format!("\n  {target}: {reason}");
    }
    let example = match device {
        Some(Device::Cuda(_)) => "cuda:sm_80",
        Some(Device::Hip(_)) => "hip:gfx942",
        _ if cfg!(target_family = "wasm") => "wasm32",
        _ => "cpu",
    };
    message += &format!("\nbuild it with a target that suits, such as `--target {example}`");
    Error::new(ErrorKind::NoDevice, message)
}
