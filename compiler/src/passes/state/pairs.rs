//! Which output feeds which input, by their names.

use crate::graph::{Graph, GraphError, Port, Result};
use std::fmt;

/// The names that exporters give, in the order in which `auto` tries them.
const USUAL_NAMES: [(&str, &str); 15] = [
    ("past_key_values*", "present*"),
    ("past*", "present*"),
    ("*", "*N"),
    ("*", "new_*"),
    ("*", "next_*"),
    ("*", "out_*"),
    ("*", "*_new"),
    ("*", "*_next"),
    ("*", "*_out"),
    ("*_in", "*_out"),
    ("in_*", "out_*"),
    ("h", "hn"),
    ("c", "cn"),
    ("h0", "hn"),
    ("c0", "cn"),
];

/// The argument of one `--state`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StateOption {
    Auto,
    Pair { input: String, output: String },
}

impl std::str::FromStr for StateOption {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            None if text == "auto" => Ok(Self::Auto),
            None | Some(("", _) | (_, "")) => Err("expected auto or INPUT=OUTPUT"),
            Some((input, output)) => match [input, output].map(|name| name.matches('*').count()) {
                [0, 0] | [1, 1] => Ok(Self::Pair { input: input.into(), output: output.into() }),
                _ => Err("expected one * on each side, or none"),
            },
        }
    }
}

impl StateOption {
    /// Whether it would pair any of these inputs with one of the outputs, by their names alone.
    pub fn names_a_pair<'a>(
        &self,
        mut inputs: impl Iterator<Item = &'a str>,
        outputs: &[&str],
    ) -> bool {
        let patterns = match self {
            Self::Auto => &USUAL_NAMES[..],
            Self::Pair { input, output } => &[(input.as_str(), output.as_str())],
        };
        inputs.any(|name| {
            let mut names = patterns.iter().filter_map(|(from, to)| counterpart(name, from, to));
            names.any(|name| outputs.contains(&name.as_str()))
        })
    }
}

impl fmt::Display for StateOption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => formatter.write_str("auto"),
            Self::Pair { input, output } => write!(formatter, "{input}={output}"),
        }
    }
}

/// The position of each input of the state and of its output, in the order of the inputs.
/// `auto` takes only what the other options leave.
pub(super) fn find(graph: &Graph, options: &[StateOption]) -> Result<Vec<(usize, usize)>> {
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for option in options {
        let StateOption::Pair { input: pattern, output: replacement } = option else { continue };
        let refuse = |fault: String| Err(GraphError::Invalid(format!("--state {option}: {fault}")));
        let named = counterparts(graph, pattern, replacement);
        if named.is_empty() {
            return refuse(format!(
                "no input has that name; the inputs are {}",
                names(&graph.inputs)
            ));
        }
        for (input, name) in named {
            let Some(output) = graph.outputs.iter().position(|port| port.name == name) else {
                let others = names(&graph.outputs);
                return refuse(format!("there is no output {name:?}; the outputs are {others}"));
            };
            if let Some(fault) = misfit(&graph.inputs[input], &graph.outputs[output]) {
                return refuse(fault);
            }
            match pairs.iter().find(|pair| pair.0 == input || pair.1 == output) {
                None => pairs.push((input, output)),
                Some(&pair) if pair == (input, output) => {}
                Some(_) => {
                    let input = &graph.inputs[input].name;
                    return refuse(format!("{input:?} or {name:?} is in another pair already"));
                }
            }
        }
    }
    let usual = USUAL_NAMES.iter().filter(|_| options.contains(&StateOption::Auto));
    for (input, name) in usual.flat_map(|(input, output)| counterparts(graph, input, output)) {
        if let Some(output) = graph.outputs.iter().position(|port| port.name == name)
            && pairs.iter().all(|pair| pair.0 != input && pair.1 != output)
            && misfit(&graph.inputs[input], &graph.outputs[output]).is_none()
        {
            pairs.push((input, output));
        }
    }
    if pairs.is_empty() {
        return Err(GraphError::Invalid(format!(
            "--state auto knows no pair among the inputs {} and the outputs {}; name them, as in \
             --state 'past.*=present.*'",
            names(&graph.inputs),
            names(&graph.outputs)
        )));
    }
    pairs.sort_unstable();
    Ok(pairs)
}

/// Each input that matches the pattern, with the name that its output would have.
fn counterparts(graph: &Graph, pattern: &str, replacement: &str) -> Vec<(usize, String)> {
    let paired = |(input, port): (usize, &Port)| {
        Some((input, counterpart(&port.name, pattern, replacement)?))
    };
    graph.inputs.iter().enumerate().filter_map(paired).collect()
}

fn counterpart(name: &str, pattern: &str, replacement: &str) -> Option<String> {
    match pattern.split_once('*') {
        Some((start, end)) => {
            Some(replacement.replace('*', name.strip_prefix(start)?.strip_suffix(end)?))
        }
        None => (name == pattern).then(|| replacement.to_owned()),
    }
}

/// Why the output can never be the input of the next run.
fn misfit(input: &Port, output: &Port) -> Option<String> {
    let mut sizes = input.shape.iter().zip(&output.shape).enumerate();
    let fault = if input.element != output.element {
        format!("it is {}, not {}", output.element, input.element)
    } else if input.shape.len() != output.shape.len() {
        format!("it has {} axes, not {}", output.shape.len(), input.shape.len())
    } else if input.element.bits() < 8 {
        format!("a state cannot hold {}, which takes under a byte", input.element)
    } else {
        let (axis, (wanted, found)) = sizes
            .find(|(_, (one, other))| one.equal(*other).is(0) && one.as_constant().is_some())?;
        format!("its axis {axis} is {found}, and the input's is fixed at {wanted}")
    };
    Some(format!("the output {:?} cannot feed the input {:?}: {fault}", output.name, input.name))
}

fn names(ports: &[Port]) -> String {
    const MOST_SHOWN: usize = 8;
    let shown: Vec<_> = ports.iter().take(MOST_SHOWN).map(|port| &port.name).collect();
    match ports.len().saturating_sub(MOST_SHOWN) {
        0 => format!("{shown:?}"),
        rest => format!("{shown:?} and {rest} more"),
    }
}
