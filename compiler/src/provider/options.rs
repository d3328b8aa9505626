//! The options of one session's provider.

use super::runtime::Log;
use crate::build::{BuildEnvironment, Options, TargetChoice};
use crate::cache::EntryKind;
use crate::command::flags::{BuildFlags, EnvironmentFlags, SizeFlags};
use crate::failure::{Explain, Result, alternatives, fail};
use crate::progress::Progress;
use clap::Parser;
use migx_loader::Device;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

/// ONNX Runtime puts this before a provider's options, and keeps them with the session's own.
const PREFIX: &str = "ep.migxexecutionprovider.";
const NAMES: [&str; 6] = ["device", "flags", "threads", "finish", "graphs", "cache_dir"];

#[derive(Parser)]
#[command(name = "flags", no_binary_name = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    build: BuildFlags,
    #[command(flatten)]
    sizes: SizeFlags,
    #[command(flatten)]
    environment: EnvironmentFlags,
}

pub struct ProviderOptions {
    pub build: Options,
    pub environment: BuildEnvironment,
    pub session: migx_loader::Options,
    /// Set if the session is to write an EPContext model.
    pub writes_context: bool,
    /// Whether such a model is to hold its bundles, or to name their files.
    pub embeds_bundles: bool,
    /// The path of the EPContext model that is written, or that was loaded from memory.
    pub context_path: Option<PathBuf>,
}

impl ProviderOptions {
    /// `memory` is the device on which ONNX Runtime keeps the provider's tensors.
    pub fn parse(entries: &BTreeMap<&str, &str>, memory: Device, log: Log) -> Result<Self> {
        let mut session = migx_loader::Options::default();
        let mut device = memory;
        let mut words = Vec::new();
        for (key, value) in entries {
            let Some(name) = key.strip_prefix(PREFIX) else { continue };
            let wrong = || format!("cannot use {value:?} for the option {name}");
            match name {
                "device" => device = value.parse().explain(wrong)?,
                "flags" => words.extend(value.split_whitespace()),
                "threads" => {
                    session.threads = Some(value.parse::<NonZeroUsize>().explain(wrong)?.get())
                }
                "finish" => session.finish = value.parse().explain(wrong)?,
                // Python writes `True`.
                "graphs" => session.graphs = Some(value.to_lowercase().parse().explain(wrong)?),
                "cache_dir" => words.extend(["--cache-dir", value]),
                _ => fail!("there is no option {name:?}. {}", alternatives(name, "options", NAMES)),
            }
        }
        if memory != Device::Cpu && device != memory {
            fail!("the option device names {device}, but the provider was added for {memory}");
        }

        let flags = Flags::try_parse_from(words).explain(|| "cannot use the option flags")?;
        let mut build = flags.build.options(&flags.sizes)?;
        if build.convert_io || !build.state.is_empty() || !build.frozen.is_empty() {
            fail!(
                "the option flags cannot hold --convert-io, --state or --freeze, since ONNX Runtime \
                 passes the inputs and outputs that the model declares"
            );
        }
        // A partition may have only some of the model's inputs and dimensions.
        build.sizes.names_are_optional = true;
        let is_set = |key| entries.get(key) == Some(&"1");
        let writes_context = is_set("ep.context_enable");
        if build.targets.is_empty() {
            build.targets.push(default_target(device, writes_context)?);
        }

        let environment = flags.environment.open(log.clone())?;
        let local_cache = environment.cache.local.as_ref();
        session.cache_dir =
            local_cache.map(|cache| cache.store(EntryKind::Finished).folder().into());
        session.device = Some(device);
        session.allow_compiler_process = true;
        session.on_warning = Some(Arc::new(move |message| log.warn(message)));
        let context_path = entries.get("ep.context_file_path").filter(|path| !path.is_empty());
        Ok(Self {
            build,
            environment,
            session,
            writes_context,
            embeds_bundles: is_set("ep.context_embed_mode"),
            context_path: context_path.map(PathBuf::from),
        })
    }
}

/// A bundle that `travels` in an EPContext model is built for other processors too.
fn default_target(device: Device, travels: bool) -> Result<TargetChoice> {
    if device == Device::Cpu {
        let best = migx_loader::cpu_targets().pop().filter(|_| !travels);
        return Ok(best.map_or(TargetChoice::Cpu, TargetChoice::Exact));
    }
    match super::gpu_memory::find_gpus().into_iter().find(|gpu| gpu.device == device) {
        Some(gpu) => Ok(TargetChoice::Exact(gpu.target)),
        None => fail!("found no {device}; `migx-aot doctor` says why"),
    }
}
