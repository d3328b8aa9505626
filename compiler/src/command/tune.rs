//! `migx-aot tune`
//!
//! Kernels overlap their neighbours and share caches with them, so a candidate is judged by the
//! time of the whole model, in runs that alternate with those of the build that it would replace.

use super::inputs::{InputFlags, InputSet};
use super::progress_bar::ProgressBar;
use super::resident::Resident;
use super::session::{Purpose, SessionFlags, open_temporary};
use super::text::{count, milliseconds, print_json, print_note, print_warning};
use crate::build::{BuildEnvironment, Recipe};
use crate::failure::{Explain, Result, fail, wrong_usage};
use crate::files;
use crate::progress::Progress;
use crate::tuning::{Survey, Tuning};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

/// A smaller gain could be noise.
const LEAST_GAIN: f64 = 0.002;
const ROUNDS: usize = 5;
const RUNS_IN_A_ROUND: usize = 5;
/// Bounds the temporary files that exist at once.
const MOST_TRIAL_BYTES: u64 = 4 << 30;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The file to write, for `build --tuning` [default: beside the model, ending in .tuning.json]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many other tilings to time for each product, convolution and attention
    #[arg(long, value_name = "N", default_value = "6")]
    candidates: NonZeroUsize,
    #[command(flatten)]
    session: SessionFlags,
    #[command(flatten)]
    inputs: InputFlags,
}

struct Tuner<'a> {
    flags: &'a SessionFlags,
    recipe: &'a Recipe,
    environment: &'a BuildEnvironment,
    set: InputSet,
    baseline: Resident,
    trials_at_once: usize,
}

pub(super) fn execute(arguments: &Arguments) -> Result<()> {
    let Arguments { output, candidates, session: flags, inputs } = arguments;
    if inputs.data.len() > 1 {
        wrong_usage!("tune times one set of inputs; give --data once");
    }
    let output = output.clone().unwrap_or_else(|| flags.file.with_extension("tuning.json"));
    let options = flags.build_options()?;
    let environment = flags.model.environment.open(print_warning)?;
    let recipe = Recipe::open(&flags.file, &options, &environment)?;
    let mut read = [recipe.files(), inputs.paths()].concat();
    read.retain(|file| Some(file) != options.tuning.as_ref());
    files::check_output(&output, &read)?;

    let earlier = recipe.settings().tuning.surveying();
    let bundle = recipe.build_trials(std::slice::from_ref(&earlier), &environment)?.remove(0);
    let survey = earlier.survey();
    if survey.is_empty() {
        fail!(
            "this build has nothing to tune. Tuning chooses the tiles of products, convolutions and \
             attention at fixed sizes: give --dim or --shape"
        );
    }
    let file = flags.built_file(bundle, options)?;
    let bytes = file.inspected.bytes.len() as u64;
    let set = inputs.first_set(&file)?;
    let baseline = Resident::new(flags.load(&file, Purpose::Trial)?, &set)?;
    let trials_at_once = environment.jobs.min((MOST_TRIAL_BYTES / bytes) as usize).max(1);
    let mut tuner =
        Tuner { flags, recipe: &recipe, environment: &environment, set, baseline, trials_at_once };

    let mut changes = tuner.best_changes(&survey, candidates.get())?;
    let bundle = recipe.build_trials(&[tuner.changed(changes.clone())], &environment)?.remove(0);
    let mut contender = tuner.contender(&bundle)?;
    let [before, mut after] = tuner.race(&mut contender, 4 * ROUNDS)?;
    // Changes that each gain alone may still get in each other's way.
    if changes.is_empty() || after >= before {
        (changes, after) = (BTreeMap::new(), before);
    }
    let text = tuner.changed(changes.clone()).text(&tuner.baseline.device_name());
    files::write_output(&output, &text)?;

    let before = milliseconds(before);
    let after = milliseconds(after);
    if flags.json {
        return print_json(&json!({
            "output": output.display().to_string(),
            "problems": survey.len(),
            "changes": changes,
            "untuned_ms": before,
            "tuned_ms": after,
        }));
    }
    let path = output.display();
    let problems = count(survey.len(), "choice", "choices");
    print_note(&format!(
        "{path}: {} of {problems} changed, {before:.3} ms to {after:.3} ms",
        changes.len()
    ));
    Ok(())
}

impl Tuner<'_> {
    /// The tuning of the baseline, with these choices in place of its own.
    fn changed(&self, changes: impl IntoIterator<Item = (String, String)>) -> Tuning {
        let mut tuning = self.recipe.settings().tuning.clone();
        tuning.choices.extend(changes);
        tuning
    }

    /// For each problem, the choice that gains most when nothing else changes, if any gains.
    fn best_changes(
        &mut self,
        survey: &Survey,
        candidates: usize,
    ) -> Result<BTreeMap<String, String>> {
        let earlier = &self.recipe.settings().tuning.choices;
        let mut trials = Vec::new();
        for (problem, ranked) in survey {
            let present = earlier.get(problem).unwrap_or(&ranked[0]);
            let others = ranked.iter().filter(|choice| *choice != present).take(candidates);
            trials.extend(others.map(|choice| (problem.clone(), choice.clone())));
        }
        let progress = ProgressBar::new();
        progress.counted_stage("timing candidates", trials.len());
        let mut gains = Vec::new();
        for batch in trials.chunks(self.trials_at_once) {
            let tunings: Vec<_> =
                batch.iter().map(|change| self.changed([change.clone()])).collect();
            for (change, bundle) in
                batch.iter().zip(self.recipe.build_trials(&tunings, self.environment)?)
            {
                gains.push((self.gain(&bundle)?, change.clone()));
                progress.advance();
            }
        }
        progress.clear();
        gains.retain(|(gain, _)| *gain >= LEAST_GAIN);
        gains.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(gains.into_iter().map(|(_, change)| change).collect())
    }

    fn contender(&self, bundle: &File) -> Result<Resident> {
        Resident::new(self.flags.load_with(false, || open_temporary(bundle))?, &self.set)
    }

    /// The share of the baseline's time that a bundle saves. A gain has to show twice.
    fn gain(&mut self, bundle: &File) -> Result<f64> {
        let mut contender = self.contender(bundle)?;
        let mut measure = || -> Result<f64> {
            let [before, after] = self.race(&mut contender, ROUNDS)?;
            Ok(1.0 - after.div_duration_f64(before))
        };
        let first = measure()?;
        Ok(if first < LEAST_GAIN { first } else { first.min(measure()?) })
    }

    /// The median times of the baseline and of a contender.
    fn race(&mut self, contender: &mut Resident, rounds: usize) -> Result<[Duration; 2]> {
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (runner, samples) in [&mut self.baseline, contender].into_iter().zip(&mut samples) {
                // The first run finds the other bundle's weights in the caches.
                samples.extend(&runner.time(1 + RUNS_IN_A_ROUND).plainly()?[1..]);
            }
        }
        Ok(samples.map(|mut times: Vec<Duration>| {
            times.sort_unstable();
            times[times.len() / 2]
        }))
    }
}
