//! What `--target` names.

use crate::failure::{Failure, fail};
use crate::graph::{ElementType, Graph, Uses};
use crate::settings::Precision;
use migx_format::{CpuLevel, Target};
use std::collections::BTreeSet;
use std::fmt;

/// One exact target, or the levels that serve most processors of an architecture.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TargetChoice {
    /// Of this machine's architecture.
    Cpu,
    X86,
    Arm,
    WebAssembly,
    Exact(Target),
}

/// The kinds of product that only some levels have instructions for.
#[derive(Clone, Copy)]
pub(crate) struct Products {
    has_integers: bool,
    has_bfloats: bool,
}

impl Products {
    pub(crate) const ALL: Self = Self { has_integers: true, has_bfloats: true };

    pub(crate) fn of(graph: &Graph, precision: Precision) -> Self {
        let nodes = Uses::new(graph).nodes;
        let products = nodes.iter().filter(|node| node.operation.is_contraction());
        let elements = Vec::from_iter(products.map(|node| node.operands[0].element()));
        let has = |element| elements.contains(&element);
        Self {
            has_integers: has(ElementType::I8) || has(ElementType::U8),
            has_bfloats: has(ElementType::BF16)
                || has(ElementType::F32) && precision == Precision::BF16,
        }
    }
}

impl TargetChoice {
    /// Settles what `cpu` means, for an architecture as Rust names it. The result is not empty,
    /// and does not depend on the order of the choices.
    pub(crate) fn resolve(choices: &[Self], architecture: &str) -> Result<Vec<Self>, Failure> {
        let choices = if choices.is_empty() { &[Self::Cpu] } else { choices };
        let settle = |choice: &Self| match (choice, architecture) {
            (Self::Cpu, "aarch64") => Ok(Self::Arm),
            (Self::Cpu, "x86_64") => Ok(Self::X86),
            (Self::Cpu, _) => fail!(
                "the architecture {architecture} is unsupported; name a target such as cpu:x86-64 or cpu:aarch64"
            ),
            _ => Ok(choice.clone()),
        };
        Ok(choices.iter().map(settle).collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
    }

    pub(crate) fn is_cpu(&self) -> bool {
        !matches!(self, Self::Exact(target) if !target.is_cpu())
    }

    /// A model is spared the programs for instructions that none of its products would use.
    pub(crate) fn targets(&self, products: Products) -> Vec<Target> {
        use CpuLevel::*;
        let Products { has_integers, has_bfloats } = products;
        let levels: &[_] = match self {
            Self::Exact(target) => return vec![target.clone()],
            Self::Cpu if cfg!(target_arch = "aarch64") => return Self::Arm.targets(products),
            Self::Arm => {
                &[(Aarch64, true), (Aarch64Dot, has_integers), (Aarch64I8mm, has_integers)]
            }
            Self::WebAssembly => &[(Wasm32, true), (Wasm32Relaxed, true)],
            Self::Cpu | Self::X86 => &[
                (X86V3, true),
                (X86V3Vnni, has_integers),
                (X86V4, true),
                (X86V4Vnni, has_integers),
                (X86V4Bf16, has_bfloats),
                (X86V4Amx, has_integers || has_bfloats),
            ],
        };
        levels.iter().filter(|(_, helps)| *helps).map(|&(level, _)| Target::Cpu(level)).collect()
    }
}

impl std::str::FromStr for TargetChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "cpu" => Ok(Self::Cpu),
            "cpu:x86-64" => Ok(Self::X86),
            "cpu:arm64" => Ok(Self::Arm),
            "wasm32" => Ok(Self::WebAssembly),
            _ => text.parse().map(Self::Exact).map_err(|error| {
                let completed = ["cpu", "cuda", "hip"].map(|kind| format!("{kind}:{text}"));
                match completed.iter().find(|name| name.parse::<Target>().is_ok()) {
                    Some(name) => format!("unknown target {text:?}. Did you mean {name}?"),
                    None => error.to_string(),
                }
            }),
        }
    }
}

impl fmt::Display for TargetChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => formatter.write_str("cpu"),
            Self::X86 => formatter.write_str("cpu:x86-64"),
            Self::Arm => formatter.write_str("cpu:arm64"),
            Self::WebAssembly => formatter.write_str("wasm32"),
            Self::Exact(target) => target.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::TargetChoice;

    #[test]
    fn cpu_never_stands_for_another_architecture() {
        let named =
            |architecture| TargetChoice::resolve(&[], architecture).map(|all| all[0].to_string());
        assert_eq!(named("x86_64").unwrap(), "cpu:x86-64");
        assert_eq!(named("aarch64").unwrap(), "cpu:arm64");
        assert!(named("riscv64").unwrap_err().to_string().contains("riscv64 is unsupported"));
    }
}
