//! Comparing sizes: what can be proved, and the atoms for what cannot.

use super::{Atom, AtomKind, Size, Symbol, Term};

/// No tensor has a dimension above this, which lets `min(size, i64::MAX)` fold.
const LARGEST_DIMENSION: i64 = 1 << 48;

/// 1 if `0 <= position < extent`, else 0.
pub fn is_inside(position: &Size, extent: &Size) -> Size {
    Size::from(-1).less(position) * position.less(extent)
}

impl Size {
    /// Whether `self >= 0` can be proved.
    pub fn is_nonnegative(&self) -> bool {
        self.prove_nonnegative(&mut 48)
    }

    /// Whether `self <= other` can be proved.
    pub fn at_most(&self, other: impl Into<Size>) -> bool {
        (other.into() - self).is_nonnegative()
    }

    pub fn minimum(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        match self.is_smaller(&other) {
            Some(true) => self.clone(),
            Some(false) => other,
            None => self.symmetric(AtomKind::Minimum, other),
        }
    }

    pub fn maximum(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        match self.is_smaller(&other) {
            Some(true) => other,
            Some(false) => self.clone(),
            None => self.symmetric(AtomKind::Maximum, other),
        }
    }

    pub fn clamp(&self, lowest: impl Into<Size>, highest: impl Into<Size>) -> Size {
        self.maximum(lowest).minimum(highest)
    }

    /// 1 or 0.
    pub fn less(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        if (self + 1).at_most(&other) {
            Size::from(1)
        } else if other.at_most(self) {
            Size::from(0)
        } else if let Some(groups) = (self - &other).whole_groups() {
            groups.less(0)
        } else if let Some(groups) = (&other - self - 1).whole_groups() {
            Size::from(-1).less(groups)
        } else {
            Size::atom(AtomKind::Less(self.clone(), other))
        }
    }

    /// `groups` if the size is `groups * n + index` for an index below `n`; their signs agree. So a
    /// test at the edge of a vector is the same for all of its elements.
    fn whole_groups(&self) -> Option<Size> {
        self.atoms().find_map(|atom| {
            let AtomKind::Index(index) = atom.kind() else { return None };
            let count = index.extent().as_usize()?;
            let rest = self - atom.clone();
            (count > 1 && rest.is_multiple_of(count) && !rest.depends_on(index))
                .then(|| rest.floor_divide(count))
        })
    }

    /// 1 or 0.
    pub fn less_or_equal(&self, other: impl Into<Size>) -> Size {
        other.into().less(self).not()
    }

    /// 1 or 0.
    pub fn equal(&self, other: impl Into<Size>) -> Size {
        let other = other.into();
        if *self == other {
            Size::from(1)
        } else if (self + 1).at_most(&other) || (&other + 1).at_most(self) {
            Size::from(0)
        } else {
            self.symmetric(AtomKind::Equal, other)
        }
    }

    /// For sizes that are 1 or 0, whose "and" is their product.
    pub fn not(&self) -> Size {
        Size::from(1) - self
    }

    /// For sizes that are 1 or 0.
    pub fn or(&self, other: impl Into<Size>) -> Size {
        self.maximum(other)
    }

    /// `then` if this size is not zero, else `otherwise`.
    pub fn select(&self, then: impl Into<Size>, otherwise: impl Into<Size>) -> Size {
        let [then, otherwise] = [then.into(), otherwise.into()];
        match self.as_constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None if then == otherwise => then,
            None => match self.as_atom() {
                // Exporters write `x == 1 ? 1 : x` and the like.
                Some(AtomKind::Equal(a, b))
                    if (a, b) == (&then, &otherwise) || (b, a) == (&then, &otherwise) =>
                {
                    otherwise
                }
                _ => Size::atom(AtomKind::Select(self.clone(), then, otherwise)),
            },
        }
    }

    /// `None` unless one of the two can be proved to be at most the other.
    fn is_smaller(&self, other: &Size) -> Option<bool> {
        if self.at_most(other) { Some(true) } else { other.at_most(self).then_some(false) }
    }

    /// An atom whose operands may change places, with them in a fixed order.
    fn symmetric(&self, kind: fn(Size, Size) -> AtomKind, other: Size) -> Size {
        let mut operands = [self.clone(), other];
        operands.sort_by_key(|size| (size.as_constant().is_some(), size.sort_key()));
        let [first, second] = operands;
        Size::atom(kind(first, second))
    }

    pub(super) fn has_terms_of_sign(&self, sign: i128) -> bool {
        self.terms().iter().all(|term| {
            term.coefficient.signum() == sign && term.factors.iter().all(Atom::is_nonnegative)
        })
    }

    /// Replaces one atom after another by its worst case, for as long as `effort` lasts.
    fn prove_nonnegative(&self, effort: &mut u32) -> bool {
        if self.has_terms_of_sign(1) {
            return true;
        }
        // Composite atoms go first, since their bounds may cancel against the plain ones.
        let mut atoms: Vec<&Atom> = self.atoms().collect();
        atoms.sort_by_key(|atom| (std::cmp::Reverse(atom.nesting()), *atom));
        atoms.dedup();
        for atom in atoms {
            if *effort == 0 {
                return false;
            }
            *effort -= 1;
            if let Some(goals) = self.goals_without(atom) {
                return match goals {
                    Goals::Any(sizes) => sizes.iter().any(|size| size.prove_nonnegative(effort)),
                    Goals::All(sizes) => sizes.iter().all(|size| size.prove_nonnegative(effort)),
                };
            }
        }
        false
    }

    /// Sizes without `atom` whose being nonnegative shows that this one is.
    fn goals_without(&self, atom: &Atom) -> Option<Goals> {
        let single = Term { coefficient: 1, factors: vec![atom.clone()] };
        let slope =
            Size::from_terms(self.terms().iter().filter_map(|term| term.exact_quotient(&single)));
        let base = self - &slope * atom.clone();
        let rising = slope.has_terms_of_sign(1);
        let falling = slope.has_terms_of_sign(-1);
        let at = |value: Size| &base + &slope * value;
        let linear = slope.atoms().all(|other| other != atom);
        Some(match atom.kind() {
            _ if !linear => return None,
            AtomKind::Maximum(a, b) if a == b => {
                return (rising && atom.is_nonnegative()).then(|| Goals::All(vec![base]));
            }
            AtomKind::Minimum(a, b) if falling => Goals::Any(vec![at(a.clone()), at(b.clone())]),
            AtomKind::Maximum(a, b) if rising => Goals::Any(vec![at(a.clone()), at(b.clone())]),
            AtomKind::Minimum(a, b) | AtomKind::Maximum(a, b) | AtomKind::Select(_, a, b) => {
                Goals::All(vec![at(a.clone()), at(b.clone())])
            }
            AtomKind::Equal(..) | AtomKind::Less(..) => {
                Goals::All(vec![at(0.into()), at(1.into())])
            }
            AtomKind::Index(_) if rising => Goals::All(vec![base]),
            AtomKind::Index(index) if falling => Goals::All(vec![at(index.extent() - 1)]),
            AtomKind::Index(index) => Goals::All(vec![at(index.extent() - 1), base]),
            AtomKind::FloorDivide(a, b) if (rising || falling) && b.is_nonnegative() => {
                // b * (a / b) lies between a - b + 1 and a.
                let bound = if rising { a - b + 1 } else { a.clone() };
                let mut goals = Vec::new();
                if b.as_constant().is_some() {
                    // The sum is an integer, so it only has to be above -1.
                    goals.push(&base * b + &slope * bound + b - 1);
                } else if atom.is_nonnegative() && !atom.is_uniform() {
                    // A divisor is not zero where an index is in range.
                    let (multiple, rest) = slope.split_multiples(b);
                    goals.push(match rest.is(0) {
                        true => &base + multiple * bound,
                        false => &base * b + &slope * bound + b - 1,
                    });
                }
                if rising && atom.is_nonnegative() {
                    goals.push(base);
                }
                Goals::Any(goals)
            }
            _ if rising && atom.is_nonnegative() => Goals::All(vec![base]),
            AtomKind::Symbol(Symbol::Input(_) | Symbol::Variable { signed: false, .. }) => {
                Goals::All(vec![at(LARGEST_DIMENSION.into()), base])
            }
            _ => return None,
        })
    }
}

/// Sizes of which one, or each, must be shown not to be negative.
enum Goals {
    Any(Vec<Size>),
    All(Vec<Size>),
}
