//! Writes only the new part of an output that is its input with more at the end.
//!
//! The input and the output become one buffer with room to spare along that axis. A routine stores
//! the new places in it, and readers get a slice. The loader gives both ports the same memory, so
//! the routine's result starts as the input.

use crate::graph::{
    AtomKind, Builder, ElementType, Graph, Index, Node, Operation, Port, Result, Scalar,
    ScalarKind, Size, Statement, Substitution, TensorType, Value,
};
use crate::passes::matching;
use crate::passes::rewrite::Rewriter;

/// A node whose result is its first operand up to some start, and after that does not read it.
pub(super) struct Append {
    node: Node,
    pub axis: usize,
    /// How many places a run appends.
    pub steps: Size,
}

/// An append's element, in two parts.
struct Parts {
    start: Size,
    /// The element from `start` on.
    later: Scalar,
}

impl Append {
    pub fn find(graph: &Graph, input: &Port, output: &Port) -> Option<Self> {
        let node = without_renames(&output.value).node();
        let [past, new, ..] = &node.operands[..] else { return None };
        let is_once = |ports: &[Port]| {
            ports.iter().filter(|port| without_renames(&port.value).node() == node).count() == 1
        };
        let is_candidate = matches!(node.operation, Operation::Concat { .. } | Operation::Map(_))
            && *without_renames(past) == input.value
            && [past, new].iter().all(|operand| operand.rank() == output.shape.len())
            && !output.shape.iter().chain(new.shape()).any(Size::has_variables)
            && is_once(&graph.outputs);
        let builder = Builder::continuing(graph);
        (0..input.shape.len()).filter(|_| is_candidate).find_map(|axis| {
            input.shape[axis].as_symbol()?;
            let steps = match node.operation {
                Operation::Concat { .. } => &node.types[0].shape[axis] - &past.shape()[axis],
                _ => new.shape()[axis].clone(),
            };
            let append = Self { node: node.clone(), axis, steps };
            let indices: Vec<Index> = output.shape.iter().map(|size| builder.index(size)).collect();
            let at: Vec<Size> = indices.iter().map(Size::from).collect();
            let Parts { start, later } = append.parts(&builder, &at, 0)?;
            let is_past =
                |scalar: &&Scalar| matches!(scalar.kind(), ScalarKind::Load { operand: 0, .. });
            let reads_past =
                [later, Scalar::size(&start)].iter().any(|it| it.walk().iter().any(is_past));
            (!start.depends_on(&indices[axis]) && !reads_past).then_some(append)
        })
    }

    /// The node's operands are numbered from `first`.
    fn parts(&self, builder: &Builder, at: &[Size], first: usize) -> Option<Parts> {
        let operands = &self.node.operands;
        let load =
            |operand: usize, at| Scalar::load(first + operand, operands[operand].element(), at);
        let element = builder.element(&self.node, at, load);
        let ScalarKind::Guard { condition, then, otherwise } = element.kind() else { return None };
        let condition = condition.as_size()?;
        let AtomKind::Less(place, start) = condition.as_atom()? else { return None };
        let parts = Parts { start: start - place + &at[self.axis], later: otherwise.clone() };
        (*then == load(0, at.to_vec())).then_some(parts)
    }

    /// The shape of what a run appends.
    fn domain(&self) -> Vec<Size> {
        replaced(&self.node.types[0].shape, self.axis, &self.steps)
    }
}

/// An append and the buffer that holds its tensor.
struct Cache<'a> {
    append: &'a Append,
    /// The input as the model has it.
    past: &'a Port,
    buffer: TensorType,
    output: usize,
}

/// `appends` has an item for each of the graph's last inputs and outputs. The capacity becomes the
/// graph's last symbol.
pub(super) fn write_in_place(
    graph: &Graph,
    appends: &[Option<Append>],
    narrow: Option<ElementType>,
) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph);
    let mut name = String::from("state_capacity");
    while graph.symbols.iter().any(|symbol| symbol.name == name) {
        name.push('_');
    }
    let capacity = migx_format::Symbol { name, minimum: 0, maximum: i64::MAX as u64 };
    let capacity = rewriter.builder.symbol(capacity);

    let mut inputs = graph.inputs.clone();
    let mut caches = Vec::new();
    for (tensor, append) in appends.iter().enumerate() {
        let Some(append) = append else { continue };
        let input = graph.inputs.len() - appends.len() + tensor;
        let past = &graph.inputs[input];
        let element = narrow.filter(|_| past.element == ElementType::F32).unwrap_or(past.element);
        let buffer = TensorType::new(element, replaced(&append.domain(), append.axis, &capacity));
        rewriter.builder.set_origin(past.name.as_str());
        let value = rewriter.builder.parameter(buffer.clone())?;
        rewriter.replace(
            past.value.clone(),
            filled_part(&rewriter.builder, &value, append.axis, &past.value)?,
        );
        inputs[input] = Port { element, value, ..past.clone() };
        let output = graph.outputs.len() - appends.len() + tensor;
        caches.push(Cache { append, past, buffer, output });
    }

    // An append waits for its first reader, so that a layer's keys and values share a launch.
    let mut written = Vec::new();
    let mut waiting: Vec<&Cache> = Vec::new();
    for node in &graph.nodes {
        let reads = if waiting.is_empty() { Vec::new() } else { node.reads() };
        if waiting.iter().any(|cache| reads.contains(&cache.append.node.result(0))) {
            written.extend(store_all(&mut rewriter, &std::mem::take(&mut waiting))?);
        }
        match caches.iter().find(|cache| cache.append.node == *node) {
            Some(cache) => waiting.push(cache),
            None => rewriter.nodes(std::slice::from_ref(node), &|_, _, _| Ok(None))?,
        }
    }
    written.extend(store_all(&mut rewriter, &waiting)?);

    let mut outputs = rewriter.ports(&graph.outputs);
    for (output, value) in written {
        outputs[output].element = value.element();
        outputs[output].value = value;
    }
    Ok(rewriter.builder.finish(inputs, outputs, graph.frozen.clone()))
}

/// Returns the position and the new value of each cache's output.
fn store_all(rewriter: &mut Rewriter, caches: &[&Cache]) -> Result<Vec<(usize, Value)>> {
    /// A kernel takes each result and operand as an argument.
    const MOST_TOGETHER: usize = 8;
    let mut written = Vec::new();
    let groups = caches.chunk_by(|one, other| one.append.domain() == other.append.domain());
    for group in groups.flat_map(|group| group.chunks(MOST_TOGETHER)) {
        let builder = &rewriter.builder;
        let mut operands = Vec::new();
        let mut firsts = Vec::new();
        for Cache { append, past, .. } in group {
            builder.set_origin(append.node.origin.clone());
            let before = &past.shape[append.axis];
            let after = &append.node.types[0].shape[append.axis];
            let message = "the state's length is {} and the run appends {}, but the inputs make the \
                           total {}; a mask must cover both";
            builder.require(
                after.equal(before + &append.steps),
                message,
                &[before, &append.steps, after],
            )?;
            firsts.push(operands.len());
            // The past is never read, so a constant keeps its place among the operands.
            operands.push(builder.integer(ElementType::U8, 0));
            operands.extend(append.node.operands[1..].iter().map(|old| rewriter.current(old)));
        }
        let results = group.iter().map(|cache| (cache.buffer.clone(), None)).collect();
        let operands: Vec<&Value> = operands.iter().collect();
        let buffers = builder.routine(&group[0].append.domain(), &operands, results, |at, _| {
            let caches = group.iter().zip(firsts).enumerate();
            caches
                .flat_map(|(result, (cache, first))| stores(builder, cache, result, first, at))
                .collect()
        })?;
        for (cache, buffer) in group.iter().zip(buffers) {
            let old = cache.append.node.result(0);
            let new = filled_part(&rewriter.builder, &buffer, cache.append.axis, &old)?;
            rewriter.replace(old, new);
            written.push((cache.output, buffer));
        }
    }
    Ok(written)
}

/// What one point of an append's domain stores.
fn stores(
    builder: &Builder,
    cache: &Cache,
    result: usize,
    first: usize,
    at: &[Size],
) -> Vec<Statement> {
    let Append { axis, steps, node } = cache.append;
    let step = &at[*axis];
    let place = builder.index(&node.types[0].shape[*axis]);
    let anywhere = replaced(at, *axis, &Size::from(&place));
    let Parts { start, later } =
        cache.append.parts(builder, &anywhere, first).expect("it was found so");
    let store = |row: Size| {
        let mut substitution =
            Substitution::of_indices(std::slice::from_ref(&place), std::slice::from_ref(&row));
        let value = substitution.scalar(&later);
        Statement::Store { result, indices: replaced(at, *axis, &row), value }
    };
    let past = &cache.past.shape[*axis];
    if start.is_uniform() {
        return vec![store(past + step)];
    }
    // In a padded batch each row has a start of its own, and masks what lies beyond its end. That
    // may stay as it was, but must be defined: a weight of zero does not hide a NaN.
    let is_beyond = (&start + steps).less_or_equal(past + step);
    let define = Statement::If {
        condition: Scalar::test(is_beyond),
        then: vec![store(past + step)],
        otherwise: Vec::new(),
    };
    // A start that fails its check becomes zero, and a run that fails must leave the state whole.
    let is_sound = past.minimum(1).less_or_equal(&start);
    let fault =
        format!("a row of the mask has no place for what the state holds (at {})", node.origin);
    let failure = Scalar::size(Scalar::size(&start - 1).checked(past, fault));
    vec![Statement::If {
        condition: Scalar::test(is_sound),
        then: vec![store(&start + step), define],
        otherwise: vec![Statement::Set(builder.local(ElementType::I64), failure)],
    }]
}

/// The start of a buffer, as a value of the same type as `like`.
fn filled_part(builder: &Builder, buffer: &Value, axis: usize, like: &Value) -> Result<Value> {
    let part = builder.narrow(buffer, axis, 0.into(), like.shape()[axis].clone())?;
    let part = builder.with_shape(&part, like.shape(), "the shapes of a state and its new part")?;
    builder.cast(&part, like.element())
}

fn without_renames(value: &Value) -> &Value {
    matching::before(value, |it| matches!(it.operation(), Operation::Rename))
}

fn replaced(sizes: &[Size], axis: usize, size: &Size) -> Vec<Size> {
    let mut sizes = sizes.to_vec();
    sizes[axis] = size.clone();
    sizes
}
