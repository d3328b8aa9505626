//! Comparing sizes: what can be proved, and the atoms for what cannot.

use super::{Atom, AtomKind, Size, Symbol, Term};

/// No tensor has a dimension above this, which lets `min(size, i64::MAX)` fold.
const LARGEST_DIMENSION: i64 = 1 << 48;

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
        match self.ordered(other.into()) {
            Ok((smaller, _)) => smaller,
            Err((a, b)) => Size::atom(AtomKind::Minimum(a, b)),
        }
    }

    pub fn maximum(&self, other: impl Into<Size>) -> Size {
        match self.ordered(other.into()) {
            Ok((_, larger)) => larger,
            Err((a, b)) => Size::atom(AtomKind::Maximum(a, b)),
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

    /// `groups` if the size is `groups * n + lane` for a lane below `n`; their signs agree. So a
    /// test at the edge of a vector does not depend on the lane.
    fn whole_groups(&self) -> Option<Size> {
        self.atoms().find_map(|atom| {
            let AtomKind::Index(lane) = atom.kind() else { return None };
            let (count, rest) = (lane.extent().as_usize()?, self - atom.clone());
            (count > 1 && rest.is_multiple_of(count) && !rest.depends_on(lane))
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
            let (a, b) = self.sorted(other);
            Size::atom(AtomKind::Equal(a, b))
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
        let (then, otherwise) = (then.into(), otherwise.into());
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

    /// The smaller and the larger if that can be proved, else both in a fixed order.
    fn ordered(&self, other: Size) -> Result<(Size, Size), (Size, Size)> {
        if self.at_most(&other) {
            Ok((self.clone(), other))
        } else if other.at_most(self) {
            Ok((other, self.clone()))
        } else {
            Err(self.sorted(other))
        }
    }

    fn sorted(&self, other: Size) -> (Size, Size) {
        let key = |size: &Size| (size.as_constant().is_some(), size.sort_key());
        if key(self) < key(&other) { (self.clone(), other) } else { (other, self.clone()) }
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
            if let Some(cases) = self.worst_cases(atom) {
                return match cases {
                    Cases::Any(sizes) => sizes.iter().any(|size| size.prove_nonnegative(effort)),
                    Cases::All(sizes) => sizes.iter().all(|size| size.prove_nonnegative(effort)),
                };
            }
        }
        false
    }

    /// Sizes without `atom` whose being nonnegative shows that this one is.
    fn worst_cases(&self, atom: &Atom) -> Option<Cases> {
        let single = Term { coefficient: 1, factors: vec![atom.clone()] };
        let slope = Size::from_terms(self.terms().iter().filter_map(|term| term.over(&single)));
        let base = self - &slope * atom.clone();
        let rising = slope.has_terms_of_sign(1);
        let falling = slope.has_terms_of_sign(-1);
        let at = |value: Size| &base + &slope * value;
        let linear = slope.atoms().all(|other| other != atom);
        Some(match atom.kind() {
            _ if !linear => return None,
            AtomKind::Maximum(a, b) if a == b => {
                return (rising && atom.is_nonnegative()).then(|| Cases::All(vec![base]));
            }
            AtomKind::Minimum(a, b) if falling => Cases::Any(vec![at(a.clone()), at(b.clone())]),
            AtomKind::Maximum(a, b) if rising => Cases::Any(vec![at(a.clone()), at(b.clone())]),
            AtomKind::Minimum(a, b) | AtomKind::Maximum(a, b) | AtomKind::Select(_, a, b) => {
                Cases::All(vec![at(a.clone()), at(b.clone())])
            }
            AtomKind::Equal(..) | AtomKind::Less(..) => {
                Cases::All(vec![at(0.into()), at(1.into())])
            }
            AtomKind::Index(_) if rising => Cases::All(vec![base]),
            AtomKind::Index(index) if falling => Cases::All(vec![at(index.extent() - 1)]),
            AtomKind::Index(index) => Cases::All(vec![at(index.extent() - 1), base]),
            AtomKind::FloorDivide(a, b) if (rising || falling) && b.is_nonnegative() => {
                // b * (a / b) lies between a - b + 1 and a.
                let bound = if rising { a - b + 1 } else { a.clone() };
                let mut cases = Vec::new();
                if b.as_constant().is_some() {
                    // The sum is an integer, so it only has to be above -1.
                    cases.push(&base * b + &slope * bound + b - 1);
                } else if atom.is_nonnegative() && !atom.is_uniform() {
                    // A divisor is not zero where an index is in range.
                    let (multiple, rest) = slope.split_multiples(b);
                    cases.push(match rest.is(0) {
                        true => &base + multiple * bound,
                        false => &base * b + &slope * bound + b - 1,
                    });
                }
                if rising && atom.is_nonnegative() {
                    cases.push(base);
                }
                Cases::Any(cases)
            }
            _ if rising && atom.is_nonnegative() => Cases::All(vec![base]),
            AtomKind::Symbol(Symbol::Input(_) | Symbol::Variable { signed: false, .. }) => {
                Cases::All(vec![at(LARGEST_DIMENSION.into()), base])
            }
            _ => return None,
        })
    }
}

enum Cases {
    Any(Vec<Size>),
    All(Vec<Size>),
}
