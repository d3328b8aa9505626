//! Inputs that decide shapes, and so must be known at build time or read back as sizes.

use super::call::Call;
use crate::graph::{MOST_AXES, Result, Size, Value};
use crate::onnx::errors::unsupported;

/// A few bytes of a model can stand for a constant of any size, so lists are measured first.
fn check_length(list: &Value, what: &str) -> Result<()> {
    const LONGEST: i64 = 1 << 16;
    if let Some(count) = list.count().as_constant().filter(|&count| count > LONGEST) {
        unsupported!("{what} with {count} numbers; the limit is {LONGEST}");
    }
    Ok(())
}

impl Call<'_> {
    /// The elements of an integer input, which may be known only at run time. `length` serves if
    /// the input's own is dynamic.
    pub fn size_list(&self, position: usize, length: Option<usize>) -> Result<Vec<Size>> {
        let mut value = self.integers(position)?;
        if value.static_shape().is_none() {
            // A list that was cut from another, as in `offsets[i:i + 1]`, is meant to be whole.
            let longest = || (0..=MOST_AXES).find(|&longest| value.count().at_most(longest));
            let Some(length) = length.or_else(longest) else {
                let what = format!("the length of input {position}");
                return Err(self.context.needed_at_build_time(&what, &value));
            };
            let message = format!("input {position} must have {length} elements, but has {{}}");
            self.require(value.count().equal(length), &message, &[&value.count()])?;
            value = self.reshape(&value, &[length.into()])?;
        }
        check_length(&value, "a list of sizes")?;
        self.sizes(&value)
    }

    /// The one element of an integer input, which may be known only at run time.
    pub fn size(&self, position: usize) -> Result<Size> {
        Ok(self.sizes(&self.single(&self.integers(position)?)?)?.remove(0))
    }

    /// The elements of an input that is much like an attribute; `what` names it.
    pub fn fixed_integers(&self, position: usize, what: &str) -> Result<Vec<i64>> {
        let value = self.integers(position)?;
        if value.count().is(0) {
            return Ok(Vec::new());
        }
        check_length(&value, what)?;
        match self.constant_value(&value)? {
            Some(tensor) => Ok(tensor.numbers().map(|number| number.to_i64()).collect()),
            None => Err(self.context.needed_at_build_time(what, &value)),
        }
    }

    /// The element of a constant that has just one.
    pub fn known_number(&self, value: &Value) -> Result<Option<f64>> {
        let tensor = if value.count().is(1) { self.constant_value(value)? } else { None };
        Ok(tensor.map(|tensor| tensor.get(0).to_f64()))
    }

    /// A size that must be fixed; `what` names it.
    pub fn fixed(&self, size: &Size, what: &str) -> Result<usize> {
        match size.as_usize() {
            Some(size) => Ok(size),
            None => unsupported!(
                "{what} must be known at build time, but is {}; fix it with --dim",
                self.describe(size)
            ),
        }
    }
}
