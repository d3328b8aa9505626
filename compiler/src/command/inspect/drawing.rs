//! A program as a Graphviz graph: launches, and the buffers that connect them.

use migx_format::{Argument, Buffer, BufferId, Program, Signature, Step};
use std::collections::{BTreeSet, HashMap};

pub(super) fn draw(signature: &Signature, program: &Program) -> String {
    let mut drawing = Drawing { buffers: &program.buffers, ..Drawing::default() };
    drawing.text += &format!("digraph {} {{\n", quote(&program.target.to_string()));
    drawing.text += "  node [shape=box, fontname=\"sans-serif\"];\n";
    for (id, buffer) in (0..).zip(&program.buffers) {
        if let Buffer::Input(position) = *buffer {
            let node = drawing.node(&signature.inputs[position as usize].name, "ellipse");
            drawing.writers.insert(id, node);
        }
    }
    drawing.steps(&program.steps);
    for (id, buffer) in (0..).zip(&program.buffers) {
        if let Buffer::Output(position) = *buffer {
            let node = drawing.node(&signature.outputs[position as usize].name, "ellipse");
            drawing.connect(id, node);
        }
    }
    let edges: String =
        drawing.edges.iter().map(|(from, to)| format!("  n{from} -> n{to};\n")).collect();
    drawing.text + &edges + "}\n"
}

#[derive(Default)]
struct Drawing<'a> {
    buffers: &'a [Buffer],
    text: String,
    nodes: usize,
    /// The first step to use each live buffer, which is the one that writes it.
    writers: HashMap<BufferId, usize>,
    edges: BTreeSet<(usize, usize)>,
}

impl Drawing<'_> {
    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Allocate { buffer, .. } => drop(self.writers.remove(buffer)),
                Step::Move { from, to } => {
                    self.writers.extend(self.writers.get(from).map(|&writer| (*to, writer)))
                }
                Step::Copy { from, to, .. } => self.step("copy", [*from, *to]),
                Step::ReadSizes { buffer, .. } => self.step("read sizes", [*buffer]),
                Step::Launch { label, variants } => {
                    let arguments = variants.iter().flat_map(|launch| &launch.arguments);
                    self.step(label, arguments.filter_map(buffer_of));
                }
                Step::If { then, otherwise, .. } => {
                    self.cluster("then", then);
                    self.cluster("else", otherwise);
                }
                Step::Loop { body, .. } => self.cluster("loop", body),
                Step::Release(_) | Step::Assign(_) | Step::Require(_) => {}
            }
        }
    }

    fn cluster(&mut self, label: &str, steps: &[Step]) {
        self.nodes += 1;
        self.text += &format!("  subgraph cluster_{} {{\n  label=\"{label}\";\n", self.nodes);
        self.steps(steps);
        self.text += "  }\n";
    }

    fn step(&mut self, label: &str, buffers: impl IntoIterator<Item = BufferId>) {
        let node = self.node(label, "box");
        buffers.into_iter().for_each(|buffer| self.connect(buffer, node));
    }

    fn connect(&mut self, buffer: BufferId, node: usize) {
        if let Buffer::Input(_) | Buffer::Output(_) | Buffer::Temporary =
            self.buffers[buffer as usize]
        {
            let writer = *self.writers.entry(buffer).or_insert(node);
            self.edges.extend((writer != node).then_some((writer, node)));
        }
    }

    fn node(&mut self, label: &str, shape: &str) -> usize {
        self.nodes += 1;
        self.text += &format!("  n{} [label={}, shape={shape}];\n", self.nodes, quote(label));
        self.nodes
    }
}

pub(super) fn buffer_of(argument: &Argument) -> Option<BufferId> {
    match argument {
        Argument::Buffer(buffer) => Some(*buffer),
        Argument::TensorMap(map) => Some(map.buffer),
        Argument::Size(_) => None,
    }
}

fn quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
    format!("\"{escaped}\"")
}
