//! Picks the device and the program.

use crate::backend::{Backend, Fit};
use crate::finishing::Compiler;
use crate::{Bundle, Device, Error, ErrorKind, Options, Result, cpu, gpu};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) struct Choice {
    pub backend: Arc<dyn Backend>,
    /// The position among the entry's programs.
    pub program: usize,
    pub fit: Fit,
    /// One line for the chosen target, then one for each that was passed over.
    pub reasons: Vec<String>,
    pub driver_startup: Duration,
}

pub(crate) fn choose(bundle: &Bundle, options: &Options) -> Result<Choice> {
    let programs = &bundle.entry().programs;
    let devices = match options.device {
        Some(device) => vec![device],
        None => vec![Device::Cuda(0), Device::Hip(0), Device::Cpu],
    };
    let mut refusals: Vec<Option<String>> = vec![None; programs.len()];
    let mut driver_startup = Duration::ZERO;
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
            let opened = gpu::open(device, options);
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
            return Ok(Choice { backend, program, fit, reasons, driver_startup });
        }
    }
    Err(nothing_fits(bundle, options.device, &refusals))
}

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
        refusals[index] = Some(format!("{reason} (`--target {native}` suits {})", backend.name()));
    };
    let mut fitting = Vec::new();
    for &index in candidates {
        match backend.fit(&programs[index]) {
            Ok(fit) => fitting.push((index, fit)),
            Err(reason) => refuse(index, reason),
        }
    }
    let best = fitting.iter().copied().min_by_key(|&(index, fit)| {
        let target = &programs[index].target;
        (fit, *target != native, Reverse(target))
    })?;
    if best.1 == Fit::Source
        && let Err(error) = Compiler::new(bundle, best.0, native.clone(), options).check()
    {
        for (index, _) in fitting {
            refuse(index, format!("its sources would have to be compiled here, but {error}"));
        }
        return None;
    }
    Some(best)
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
        _ => "cpu",
    };
    message += &format!("\nbuild it with a target that suits, such as `--target {example}`");
    Error::new(ErrorKind::NoDevice, message)
}
