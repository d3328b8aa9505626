//! `migx-aot calibrate`

use super::inputs::{InputFlags, numbered_files};
use super::progress_bar::ProgressBar;
use super::session::{Purpose, SessionFlags};
use super::text::{count, print_json, print_note, print_warning};
use crate::build::{ConfiguredModel, QuantizeOptions};
use crate::calibration::{CalibratedModel, Calibration, Method, calibrate};
use crate::failure::{Explain, Result, fail, wrong_usage};
use crate::files;
use crate::passes::quantize::{Probe, observed};
use crate::progress::Progress;
use serde_json::json;
use std::path::{Path, PathBuf};

const DEFAULT_PERCENTILE: f64 = 99.999;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The file to write, for `build --calibration` [default: beside the model, ending in
    /// .calibration.json]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How to choose each activation's range [default: least-error]
    #[arg(long)]
    method: Option<MethodName>,
    /// The share of values that --method percentile keeps at each end [default: 99.999]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    percentile: Option<f64>,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    inputs: InputFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodName {
    /// From the least value to the greatest
    #[value(alias = "minmax")]
    MinMax,
    /// Clips the rarest values
    Percentile,
    /// The least squared error, from clipping and rounding together
    #[value(alias = "mse")]
    LeastError,
}

fn percent(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|it| (90.0..=100.0).contains(it)).ok_or("expected 90 to 100, such as 99.99")
}

impl Arguments {
    /// With its name, for people.
    fn method(&self) -> Result<(Method, String)> {
        let percent = self.percentile.unwrap_or(DEFAULT_PERCENTILE);
        Ok(match (self.method, self.percentile) {
            (Some(MethodName::Percentile), _) | (None, Some(_)) => {
                (Method::Percentile(percent), format!("percentile {percent}"))
            }
            (_, Some(_)) => wrong_usage!("--percentile goes with --method percentile"),
            (Some(MethodName::MinMax), _) => (Method::MinMax, "min-max".into()),
            (Some(MethodName::LeastError) | None, _) => (Method::LeastError, "least-error".into()),
        })
    }
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let flags = &arguments.session;
    let (method, method_name) = arguments.method()?;
    if !arguments.inputs.names_files() {
        wrong_usage!("calibration needs samples of real inputs; add --data DIR...");
    }
    let mut inputs = arguments.inputs.clone();
    inputs.data = inputs.data.iter().map(|it| samples_in(it)).collect::<Result<Vec<_>>>()?.concat();
    let sample_count = inputs.data.len().max(1);

    let mut options = flags.build_options()?;
    // A sample holds every input, a cache's included.
    options.state.clear();
    options.quantize = QuantizeOptions { probe: Some(Probe::Activations), ..Default::default() };
    let model = ConfiguredModel::open(&flags.file, &options, &print_warning)?;
    let output = arguments.output.clone();
    let output = output.unwrap_or_else(|| flags.file.with_extension("calibration.json"));
    files::check_output(&output, &[model.files(), inputs.paths()].concat())?;
    let activations = observed(&model.import()?).plainly()?;
    if activations.is_empty() {
        fail!(
            "{} has nothing to calibrate: outside its branches and loops, no product or convolution \
             has float weights",
            flags.file.display()
        );
    }

    let file = flags.build(&flags.file, options)?;
    let mut loaded = flags.load(&file, Purpose::Trial)?;
    let progress = ProgressBar::new();
    let mut stages = ["finding extremes", "filling histograms"].into_iter();
    let activations = calibrate(activations, method, |visit| {
        progress.counted_stage(stages.next().unwrap_or_default(), sample_count);
        inputs.sets(file.interface(), &file.sizes).try_for_each(|set| {
            let set = set?;
            set.blame(visit(&loaded.run(&set)?)).inspect(|()| progress.advance())
        })
    })?;
    progress.clear();

    let name = flags.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let model = CalibratedModel { name, digest: file.inspected.provenance.model.to_string() };
    let how = format!("by {method_name} over {}", count(sample_count, "sample", "samples"));
    let calibration = Calibration { model, activations };
    files::write_output(&output, &calibration.text(&how))?;
    let path = output.display().to_string();
    let ranges = calibration.activations.len();
    if flags.json {
        return print_json(
            &json!({"output": path, "samples": sample_count, "activations": ranges}),
        );
    }
    print_note(&format!("{path}: {} {how}", count(ranges, "range", "ranges")));
    Ok(())
}

/// The folder if it is a sample, and otherwise those within it that are.
fn samples_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_sample = |path: &Path| numbered_files(path, "input_").is_ok_and(|it| !it.is_empty());
    if is_sample(folder) {
        return Ok(vec![folder.into()]);
    }
    let entries = std::fs::read_dir(folder).reading(folder)?;
    let mut samples = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    samples.retain(|path| is_sample(path));
    if samples.is_empty() {
        fail!("{} has no input_I.pb or input_I.npy files, nor folders of them", folder.display());
    }
    samples.sort();
    Ok(samples)
}
