//! Importing nodes once for each answer to a question that only a run can settle.
//!
//! Ranks are fixed at build time. So when an If, a Squeeze or a Loop gives other ranks on some
//! runs, the nodes after it are imported into both branches of an `If`, until all values that are
//! still needed agree again. For most ONNX Ifs, that is at once. If they never agree, or if one
//! answer makes a node fail, the other answer is required and the `If` is not built.

use super::namespace::Namespace;
use crate::graph::{Builder, OpenBlock, Operation, Result, Symbol, Value};
use crate::onnx::lowering::{Fallback, Item, ItemLayout, Question, Surroundings};
use crate::onnx::order;
use crate::onnx::proto::NodeProto;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

/// Each fork that stays open within another doubles the nodes.
const MOST_OPEN_FORKS: usize = 4;

/// The nodes of a graph or a function, in order.
pub struct NodeList<'a, 'b> {
    nodes: &'b [&'a NodeProto],
    outputs: &'b [&'b str],
    /// The variables from this one on are made by these nodes.
    first_variable: Symbol,
    /// For each name, the position of its last reader. Outputs are read at the end.
    last_reads: OnceCell<HashMap<&'b str, usize>>,
}

impl<'a, 'b> NodeList<'a, 'b> {
    pub fn new(builder: &Builder, nodes: &'b [&'a NodeProto], outputs: &'b [&'b str]) -> Self {
        let first_variable = builder.next_variable();
        Self { nodes, outputs, first_variable, last_reads: OnceCell::new() }
    }

    fn is_read_from(&self, position: usize, name: &str) -> bool {
        let last_reads = self.last_reads.get_or_init(|| {
            let reads = self.nodes.iter().map(|node| order::reads(node));
            let reads = reads.chain([self.outputs.to_vec()]).zip(0..);
            reads.flat_map(|(names, at)| names.into_iter().map(move |name| (name, at))).collect()
        });
        last_reads.get(name).is_some_and(|&last| last >= position)
    }
}

/// The import under one answer.
struct Case<'a> {
    answer: bool,
    block: OpenBlock,
    /// The position of the next node to import.
    next: usize,
    /// What the case has made that is still needed.
    items: BTreeMap<&'a str, Item>,
}

/// Where a fork stands among the others of its body.
#[derive(Clone, Copy)]
struct Nesting {
    open_forks: usize,
    /// Whether ranks that are open at the body's end are left to the graph around it.
    passes_on: bool,
}

impl<'a> Namespace<'a> {
    /// Fails with a question that the graph around an inlined body must fork on.
    pub(super) fn import_body(&mut self, body: &NodeList<'a, '_>) -> Result<(), Question> {
        let nesting = Nesting { open_forks: 0, passes_on: self.is_inlined };
        let mut next = 0;
        while next < body.nodes.len() {
            next = self.advance(body, next, nesting)?;
        }
        Ok(())
    }

    /// Imports one node, or more if it forks. Returns the position of the next.
    fn advance(
        &mut self,
        body: &NodeList<'a, '_>,
        position: usize,
        nesting: Nesting,
    ) -> Result<usize, Question> {
        match self.import_node(body.nodes[position]) {
            Some(question) => self.fork(body, position, question, nesting),
            None => Ok(position + 1),
        }
    }

    fn fork(
        &mut self,
        body: &NodeList<'a, '_>,
        start: usize,
        question: Question,
        outer: Nesting,
    ) -> Result<usize, Question> {
        let builder = self.builder();
        let node = body.nodes[start];
        // Nodes that are imported again make new variables, and would ask about those for ever.
        let would_recur = outer.open_forks > 0
            || question.condition.symbols().iter().all(|symbol| *symbol < body.first_variable);
        let nesting =
            Nesting { open_forks: outer.open_forks + 1, passes_on: outer.passes_on && would_recur };
        // If both cases fail, the one that goes second is left to say why.
        let answers = if question.is_unusual(false) { [false, true] } else { [true, false] };
        let mut cases = answers.map(|answer| {
            let mut block = OpenBlock::default();
            builder.within(&mut block, || builder.assume(question.condition_for(answer)));
            Case { answer, block, next: start, items: BTreeMap::new() }
        });
        loop {
            let next = cases[0].next;
            if next == cases[1].next && next > start {
                let is_at_end = next == body.nodes.len();
                let must_end = is_at_end || nesting.open_forks > MOST_OPEN_FORKS;
                if can_join(&cases, must_end || next == start + 1) {
                    self.join(node, &question, cases);
                    return Ok(next);
                } else if is_at_end && nesting.passes_on {
                    return Err(question);
                } else if must_end && fill_empty_optionals(builder, &mut cases) {
                    continue;
                } else if must_end {
                    self.choose_case(node, &question, cases);
                    return Ok(next);
                }
                let reads = order::reads(body.nodes[next]);
                let is_unaffected = !reads.iter().any(|name| cases[0].items.contains_key(name));
                if is_unaffected && self.import_node(body.nodes[next]).is_none() {
                    cases.iter_mut().for_each(|case| case.next += 1);
                    continue;
                }
            }
            let behind = usize::from(cases[1].next < next);
            let has_forked = cases[behind].next > start;
            let is_dispensable = has_forked && question.is_unusual(cases[behind].answer);
            match self.advance_case(body, &mut cases[behind], nesting, is_dispensable) {
                Err(_) => return Err(question),
                Ok(None) => {}
                Ok(Some(reason)) => {
                    let message = match has_forked {
                        true => format!("{reason}, after {} gave another rank", question.subject),
                        false => format!("{reason}, in the branch that was taken"),
                    };
                    cases.swap(0, behind);
                    let [_, other] = cases;
                    return Ok(self.settle(node, &question, other, &message.replace("{}", "{ }")));
                }
            }
        }
    }

    /// Gives the reason if the case cannot go on. Shapes that do not fit fail only the runs that
    /// meet them, as does anything in a dispensable case. Other refusals stand.
    fn advance_case(
        &mut self,
        body: &NodeList<'a, '_>,
        case: &mut Case<'a>,
        nesting: Nesting,
        is_dispensable: bool,
    ) -> Result<Option<String>, Question> {
        let builder = self.builder();
        let earlier = self.importer.refusals.borrow().len();
        let first = case.next;
        self.items.extend(case.items.clone());
        case.next = builder.within(&mut case.block, || self.advance(body, first, nesting))?;

        let made = body.nodes[first..case.next].iter().flat_map(|node| &node.output);
        case.items.extend(made.map(|name| (name.as_str(), self.items[name.as_str()].clone())));
        case.items.retain(|name, _| body.is_read_from(case.next, name));

        let mut refusals = self.importer.refusals.borrow_mut();
        let new = &refusals[earlier..];
        let failure = builder.within(&mut case.block, || builder.certain_failure());
        let is_harmless =
            failure.is_some() || is_dispensable || new.iter().all(|refusal| refusal.is_misfit());
        let reason = failure.or_else(|| new.first().map(|refusal| refusal.reason()));
        if is_harmless {
            refusals.truncate(earlier);
        }
        Ok(reason)
    }

    /// Keeps the case that gives the declared ranks, or else the usual one.
    fn choose_case(&mut self, node: &NodeProto, question: &Question, mut cases: [Case<'a>; 2]) {
        cases.sort_by_key(|case| (self.wrong_ranks(case), question.is_unusual(case.answer)));
        let [best, other] = cases;
        if let Fallback::Freeze(value) = &question.fallback
            && self.wrong_ranks(&best) == self.wrong_ranks(&other)
        {
            let what = format!("{} that decides a rank", question.subject);
            self.items.extend(best.items.keys().map(|&name| (name, Item::Refused)));
            return self.refuse(node, self.importer.context.needed_at_build_time(&what, value));
        }
        let message = format!(
            "{} decides a rank, and the model was built for the other one; build with its \
             dimensions fixed or its inputs frozen",
            question.subject
        );
        self.settle(node, question, best, &message);
    }

    /// How many outputs have another rank than the model declares.
    fn wrong_ranks(&self, case: &Case) -> usize {
        let is_wrong = |(name, item): &(&&str, &Item)| match item {
            Item::Tensor(value) => {
                self.declared_rank(name).is_some_and(|rank| rank != value.rank())
            }
            _ => false,
        };
        case.items.iter().filter(is_wrong).count()
    }

    /// Goes on with one case alone. Runs that give the other answer fail with `message`.
    fn settle(
        &mut self,
        node: &NodeProto,
        question: &Question,
        case: Case<'a>,
        message: &str,
    ) -> usize {
        let builder = self.builder();
        builder.set_origin(self.name(node));
        if let Err(cause) = builder.require(question.condition_for(case.answer), message, &[]) {
            self.refuse(node, cause);
        }
        builder.inline(case.block);
        self.items.extend(case.items);
        case.next
    }

    /// Ends the fork with an `If` that gives the items in which the cases differ.
    fn join(&mut self, node: &NodeProto, question: &Question, mut cases: [Case<'a>; 2]) {
        let builder = self.builder();
        builder.set_origin(self.name(node));
        cases.sort_by_key(|case| !case.answer);
        self.items.extend(cases[0].items.clone());
        let (names, items) = differences(&cases);
        let joined = || -> Result<Vec<Item>> {
            let layout = ItemLayout::common(&items[0], &items[1])?.expect("the cases agree");
            let close = |mut case: Case, items| -> Result<_> {
                let results = builder.within(&mut case.block, || layout.flatten(builder, items))?;
                Ok(case.block.close(results))
            };
            let [then, otherwise] = cases;
            let branches = [close(then, &items[0])?, close(otherwise, &items[1])?];
            layout.restore(builder, &builder.choose(&question.condition, branches)?)
        };
        let joined = joined().unwrap_or_else(|cause| {
            self.refuse(node, cause);
            vec![Item::Refused; names.len()]
        });
        self.items.extend(names.into_iter().zip(joined));
    }
}

/// The names that stand for different items in the two cases, and those items.
fn differences<'a>(cases: &[Case<'a>; 2]) -> (Vec<&'a str>, [Vec<Item>; 2]) {
    let differs = |name: &&str| match (&cases[0].items[name], cases[1].items.get(name)) {
        (Item::Tensor(first), Some(Item::Tensor(second))) => first != second,
        (Item::Refused, _) | (_, None) => false,
        _ => true,
    };
    let names: Vec<&str> = cases[0].items.keys().copied().filter(differs).collect();
    let items_of = |case: &Case| names.iter().map(|name| case.items[name].clone()).collect();
    let items = cases.each_ref().map(items_of);
    (names, items)
}

/// Gives a placeholder to each optional that is empty in only one case, so that an `If` can give it.
/// Tells whether there was any.
fn fill_empty_optionals(builder: &Builder, cases: &mut [Case; 2]) -> bool {
    let (names, items) = differences(cases);
    let mut is_changed = false;
    for (empty, other) in [(0, 1), (1, 0)] {
        for (position, name) in names.iter().enumerate() {
            if matches!(items[empty][position], Item::Absent)
                && let Ok(filled) = items[other][position].empty_like(builder)
            {
                cases[empty].items.insert(name, filled);
                is_changed = true;
            }
        }
    }
    is_changed
}

/// Whether an `If` could give the items. That makes shapes and axes unknown, which later nodes
/// may not accept, so it waits for those to be used up unless it `is_eager`.
fn can_join(cases: &[Case; 2], is_eager: bool) -> bool {
    let (_, [first, second]) = differences(cases);
    let is_known =
        |value: &Value| value.is_constant() || matches!(value.operation(), Operation::Sizes(_));
    let loses_knowledge = first.iter().zip(&second).any(|pair| {
        matches!(pair, (Item::Tensor(one), Item::Tensor(other)) if is_known(one) && is_known(other))
    });
    // An error is the model's fault, which joining reports.
    (is_eager || !loses_knowledge) && !matches!(ItemLayout::common(&first, &second), Ok(None))
}
