//! Elementwise loops.

/// The functions that weights are usually folded through.
#[derive(Clone, Copy, Debug)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
}

#[inline(always)]
fn update<T: Copy>(left: &mut [T], right: &[T], function: impl Fn(T, T) -> T) {
    left.iter_mut().zip(right).for_each(|(left, &right)| *left = function(*left, right));
}

impl Arithmetic {
    /// Leaves the results in `left`.
    pub fn on_floats(self, left: &mut [f64], right: &[f64]) {
        match self {
            Self::Add => update(left, right, |x, y| x + y),
            Self::Subtract => update(left, right, |x, y| x - y),
            Self::Multiply => update(left, right, |x, y| x * y),
        }
    }

    /// Wraps, and leaves the results in `left`.
    pub fn on_integers(self, left: &mut [i64], right: &[i64]) {
        match self {
            Self::Add => update(left, right, i64::wrapping_add),
            Self::Subtract => update(left, right, i64::wrapping_sub),
            Self::Multiply => update(left, right, i64::wrapping_mul),
        }
    }
}

/// Applies any other function, leaving the results in `left`.
pub fn map(left: &mut [f64], right: &[f64], function: &dyn Fn(f64, f64) -> f64) {
    update(left, right, function);
}

/// Takes each element from `then` if its condition is not zero, else from `otherwise`.
pub fn select(width: usize, conditions: &[u8], [then, otherwise]: [&[u8]; 2], to: &mut [u8]) {
    for (position, (to, &condition)) in to.chunks_exact_mut(width).zip(conditions).enumerate() {
        let from = if condition != 0 { then } else { otherwise };
        to.copy_from_slice(&from[position * width..][..width]);
    }
}
