//! The control flow of a program's steps, for everything that follows them.

use crate::{ExpressionId, Launch, Sizes, Step};

/// Follows steps in order: it decides branches, loops and variants, and sets variables.
///
/// A run knows every size. A [forecast](crate::forecast) does not, and then visits all the steps
/// that may run.
pub trait Follower<'program> {
    /// Why the steps were left early.
    type Stop;

    fn sizes(&mut self) -> &mut Sizes;

    /// A condition or a variable's next value; `None` if only a run tells.
    fn decide(&mut self, id: ExpressionId) -> Result<Option<i64>, Self::Stop>;

    /// Whether to take a loop's next pass by itself. Otherwise one visit stands for all the rest.
    fn repeat(&mut self) -> Result<bool, Self::Stop>;

    /// The variant of a launch step that runs.
    fn launch(&mut self, label: &'program str, launch: &'program Launch) -> Result<(), Self::Stop>;

    /// Any step but a `Launch`, an `Assign`, an `If` or a `Loop`.
    fn act(&mut self, step: &'program Step) -> Result<(), Self::Stop>;

    fn follow(&mut self, steps: &'program [Step]) -> Result<(), Self::Stop> {
        for step in steps {
            match step {
                Step::Launch { label, variants } => {
                    for launch in variants {
                        match launch.guard.map_or(Ok(Some(1)), |guard| self.decide(guard))? {
                            Some(0) => continue,
                            Some(_) => self.launch(label, launch)?,
                            None => {}
                        }
                        break;
                    }
                }
                Step::Assign(assignments) => {
                    let values = assignments.iter().map(|&(_, value)| self.decide(value));
                    let values = values.collect::<Result<Vec<_>, _>>()?;
                    for (&(variable, _), value) in assignments.iter().zip(values) {
                        self.sizes().set(variable, value);
                    }
                }
                Step::If { condition, then, otherwise } => match self.decide(*condition)? {
                    Some(0) => self.follow(otherwise)?,
                    Some(_) => self.follow(then)?,
                    None => [then, otherwise].into_iter().for_each(|steps| visit(self, steps)),
                },
                Step::Loop { condition, body } => {
                    while self.decide(*condition)? != Some(0) {
                        if !self.repeat()? {
                            visit(self, body);
                            break;
                        }
                        self.follow(body)?;
                    }
                }
                _ => self.act(step)?,
            }
        }
        Ok(())
    }
}

/// Follows steps that run an unknown number of times.
fn visit<'program>(follower: &mut (impl Follower<'program> + ?Sized), steps: &'program [Step]) {
    forget(follower.sizes(), steps);
    // They may not run at all, so a stop among them ends nothing else.
    let _ = follower.follow(steps);
    forget(follower.sizes(), steps);
}

/// Makes the variables that these steps may set unknown.
fn forget(sizes: &mut Sizes, steps: &[Step]) {
    for step in steps {
        match step {
            Step::ReadSizes { variables, .. } => {
                variables.iter().for_each(|&variable| sizes.set(variable, None))
            }
            Step::Assign(pairs) => pairs.iter().for_each(|pair| sizes.set(pair.0, None)),
            Step::If { then, otherwise, .. } => {
                forget(sizes, then);
                forget(sizes, otherwise);
            }
            Step::Loop { body, .. } => forget(sizes, body),
            _ => {}
        }
    }
}
