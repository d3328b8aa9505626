//! `migx-aot perf`

use super::generation_timing;
use super::inputs::InputFlags;
use super::resident::Resident;
use super::session::{Purpose, SessionFlags};
use super::text::{Page, milliseconds, print_json};
use crate::failure::{Result, wrong_usage};
use crate::files;
use crate::tensor_file::type_and_shape;
use migx_loader::Timing;
use serde_json::{Value, json};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const DEFAULT_ITERATIONS: u32 = 100;
/// Ends the default number of iterations early.
const LONGEST_TIMING: Duration = Duration::from_secs(10);
/// Long enough for a GPU to raise its clock.
const WARM_UP: Duration = Duration::from_millis(100);
const PROFILED_RUNS: usize = 5;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// How many runs to time [default: 100, or as many as fit in 10 seconds]
    #[arg(long, short = 'n', value_name = "N")]
    iterations: Option<NonZeroU32>,
    /// Time a prompt and then N tokens, one after another, of a decoder with a state
    #[arg(long, value_name = "N", conflicts_with_all = ["iterations", "launches", "trace"])]
    generate: Option<NonZeroU32>,
    /// List every launch in order, instead of totals for each kernel
    #[arg(long)]
    launches: bool,
    /// Write the launches of one run to a file that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    inputs: InputFlags,
}

struct Measurement {
    /// Ascending, and not empty.
    samples: Vec<Duration>,
    profile: Vec<Timing>,
}

/// The launches of one kernel, or one launch.
struct Row<'a> {
    first: &'a Timing,
    launches: usize,
    total: Duration,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { session: flags, inputs, .. } = arguments;
    if inputs.data.len() > 1 {
        wrong_usage!("perf times one set of inputs; give --data once");
    }
    if let Some(path) = &arguments.trace {
        files::check_output(path, &[inputs.paths(), vec![flags.file.clone()]].concat())?;
    }
    let file = flags.bundle_file(false)?;
    let signature = file.interface().signature;
    let set = inputs.first_set(&file)?;
    let mut loaded = flags.load(&file, Purpose::RecordShapes)?;
    if let Some(count) = arguments.generate {
        let layout = file.inspected.state();
        return generation_timing::report(&mut loaded, signature, layout, &set, count.get(), flags);
    }
    let mut resident = Resident::new(loaded, &set)?;
    let measurement = set.blame(measure(&mut resident, arguments))?;
    let Resident { loaded, first_run, .. } = &resident;
    let target = loaded.session.target();
    if let Some(path) = &arguments.trace {
        files::write_output(path, &trace(&target, &measurement.profile).to_string())?;
    }

    let rows = rows(&measurement.profile, arguments.launches);
    let samples = &measurement.samples;
    let median = (samples[samples.len() / 2] + samples[(samples.len() - 1) / 2]) / 2;
    let times = [
        ("load", loaded.load_time),
        ("first_run", *first_run),
        ("median", median),
        ("min", samples[0]),
        ("p90", samples[samples.len() * 9 / 10]),
    ];
    let device = loaded.session.device().to_string();
    let named_inputs = signature.inputs.iter().map(|input| input.name.clone()).zip(&set.tensors);
    if flags.json {
        let mut report = json!({
            "device": device,
            "target": target,
            "iterations": samples.len(),
            "inputs": named_inputs.map(|(name, tensor)| (name, tensor.shape())).collect::<Value>(),
            "launches": measurement.profile.len(),
            "profile": rows.iter().map(Row::json).collect::<Value>(),
        });
        for (name, time) in times {
            report[format!("{name}_ms")] = json!(milliseconds(time));
        }
        return print_json(&report);
    }
    let mut page = Page::default();
    page.section("Inputs", named_inputs.map(|(name, tensor)| [name, type_and_shape(tensor)]));
    let total: Duration = rows.iter().map(|row| row.total).sum();
    let heading =
        ["       ms", " share", "launches", "form", "grid", "kernel", "step"].map(String::from);
    let title = format!("Kernels, each timed alone: {:.3} ms in all", milliseconds(total));
    page.section(&title, [heading].into_iter().chain(rows.iter().map(|row| row.cells(total))));
    let times = times
        .map(|(name, time)| [name.replace('_', " "), format!("{:9.3} ms", milliseconds(time))]);
    page.section(&format!("{} runs of {target} on {device}", samples.len()), times);
    page.print()
}

/// Inputs and outputs stay on the device, so a sample is one launch and one synchronisation.
fn measure(resident: &mut Resident, arguments: &Arguments) -> migx_loader::Result<Measurement> {
    resident.loaded.finish_shapes_so_far(arguments.session.finish);
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        resident.time(1)?;
    }

    let mut samples = Vec::new();
    for _ in 0..arguments.iterations.map_or(DEFAULT_ITERATIONS, NonZeroU32::get) {
        samples.extend(resident.time(1)?);
        if arguments.iterations.is_none() && start.elapsed() > LONGEST_TIMING {
            break;
        }
    }
    samples.sort_unstable();
    let profiles = (0..PROFILED_RUNS.min(samples.len())).map(|_| resident.profile());
    let profile = median_profile(profiles.collect::<migx_loader::Result<_>>()?);
    Ok(Measurement { samples, profile })
}

/// Each launch's median time, laid end to end. Equal inputs give equal lists of launches.
fn median_profile(profiles: Vec<Vec<Timing>>) -> Vec<Timing> {
    let mut result = profiles[0].clone();
    let mut clock = Duration::ZERO;
    for (position, timing) in result.iter_mut().enumerate() {
        let mut times: Vec<_> =
            profiles.iter().filter_map(|profile| Some(profile.get(position)?.duration)).collect();
        times.sort_unstable();
        timing.start = clock;
        timing.duration = times[times.len() / 2];
        clock += timing.duration;
    }
    result
}

fn rows(profile: &[Timing], each_launch: bool) -> Vec<Row<'_>> {
    let mut rows: Vec<Row> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for timing in profile {
        let place = *places.entry((&timing.kernel, timing.form, timing.grid)).or_insert(rows.len());
        match rows.get_mut(place).filter(|_| !each_launch) {
            Some(row) => {
                row.launches += 1;
                row.total += timing.duration;
            }
            None => rows.push(Row { first: timing, launches: 1, total: timing.duration }),
        }
    }
    if !each_launch {
        rows.sort_by_key(|row| std::cmp::Reverse(row.total));
    }
    rows
}

impl Row<'_> {
    fn json(&self) -> Value {
        let Timing { label, kernel, form, grid, .. } = self.first;
        json!({
            "label": label,
            "kernel": kernel,
            "form": form.to_string(),
            "grid": grid,
            "launches": self.launches,
            "ms": milliseconds(self.total),
        })
    }

    fn cells(&self, total: Duration) -> [String; 7] {
        let Timing { label, kernel, form, grid, .. } = self.first;
        let share = self.total.div_duration_f64(total.max(Duration::from_nanos(1)));
        let axes = grid.iter().rposition(|&size| size != 1).unwrap_or(0) + 1;
        [
            format!("{:9.4}", milliseconds(self.total)),
            format!("{:5.1}%", 100.0 * share),
            format!("{:8}", self.launches),
            form.to_string(),
            grid[..axes].iter().map(u64::to_string).collect::<Vec<_>>().join("x"),
            kernel.clone(),
            label.clone(),
        ]
    }
}

/// Chrome's trace event format, in which times are microseconds.
fn trace(target: &str, profile: &[Timing]) -> Value {
    let title = json!({"name": "process_name", "ph": "M", "pid": 1, "args": {"name": target}});
    let events = profile.iter().map(|timing| {
        json!({
            "name": timing.label,
            "ph": "X",
            "pid": 1,
            "tid": 1,
            "ts": timing.start.as_nanos() as f64 / 1e3,
            "dur": timing.duration.as_nanos() as f64 / 1e3,
            "args": {"kernel": timing.kernel, "form": timing.form.to_string(), "grid": timing.grid},
        })
    });
    let events: Value = [title].into_iter().chain(events).collect();
    json!({"displayTimeUnit": "ns", "traceEvents": events})
}
