//! Choosing a range from a histogram.

const BINS: usize = 2048;
/// The ends that the search for the least error tries are this many bins apart.
const SEARCH_STEP: usize = 8;

#[derive(Clone, Copy)]
pub enum Method {
    /// All that was seen.
    MinMax,
    /// At each end, all but what lies beyond this percentile.
    Percentile(f64),
    /// The range with the least squared error, from clipping and rounding together.
    LeastError,
}

/// Counts values in a range that includes zero.
pub struct Histogram {
    least: f32,
    most: f32,
    counts: Vec<u64>,
}

impl Histogram {
    pub fn new([least, most]: [f32; 2]) -> Self {
        Self { least, most, counts: vec![0; BINS] }
    }

    /// Zeros are left out, as every range has them exactly.
    pub fn add(&mut self, values: impl Iterator<Item = f32>) {
        let bins_in_unit = (1.0 / self.bin_width()) as f32;
        for value in values {
            let bin = ((value - self.least) * bins_in_unit) as usize;
            self.counts[bin.min(BINS - 1)] += u64::from(value != 0.0);
        }
    }

    pub fn range(&self, method: Method) -> [f32; 2] {
        let edges = match method {
            Method::MinMax => return [self.least, self.most],
            Method::Percentile(percent) => self.within_percentile(percent),
            Method::LeastError => self.with_least_error(),
        };
        self.between(edges).map(|end| end as f32)
    }

    fn bin_width(&self) -> f64 {
        (f64::from(self.most) - f64::from(self.least)) / BINS as f64
    }

    /// The range between two edges of bins, widened to include zero.
    fn between(&self, edges: [usize; 2]) -> [f64; 2] {
        let [least, most] = edges.map(|it| f64::from(self.least) + it as f64 * self.bin_width());
        [least.min(0.0), most.max(0.0)]
    }

    fn within_percentile(&self, percent: f64) -> [usize; 2] {
        let allowed = self.counts.iter().sum::<u64>() as f64 * (1.0 - percent / 100.0);
        let clipped_bins = |from_end: &mut dyn Iterator<Item = &u64>| {
            let totals = from_end.scan(0, |total, count| {
                *total += count;
                Some(*total)
            });
            totals.take_while(|&total| total as f64 <= allowed).count()
        };
        [clipped_bins(&mut self.counts.iter()), BINS - clipped_bins(&mut self.counts.iter().rev())]
    }

    /// The two ends hardly affect each other, so each is searched in turn.
    fn with_least_error(&self) -> [usize; 2] {
        let mut best = [0, BINS];
        let mut least_error = self.error(best);
        for end in [1, 0, 1] {
            for edge in (0..=BINS).step_by(SEARCH_STEP) {
                let mut edges = best;
                edges[end] = edge;
                let error = self.error(edges);
                if error < least_error {
                    best = edges;
                    least_error = error;
                }
            }
        }
        best
    }

    fn error(&self, edges: [usize; 2]) -> f64 {
        let [least, most] = self.between(edges);
        let step = (most - least) / 255.0;
        let of_bin = |(bin, &count): (usize, &u64)| {
            let value = f64::from(self.least) + (bin as f64 + 0.5) * self.bin_width();
            let clipped = value - value.clamp(least, most);
            count as f64 * (clipped * clipped + step * step / 12.0)
        };
        self.counts.iter().enumerate().filter(|(_, count)| **count > 0).map(of_bin).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A million values spread evenly over -1..3, and one at 100.
    fn with_one_stray() -> Histogram {
        let mut histogram = Histogram::new([-1.0, 100.0]);
        histogram.add((0..1_000_000).map(|at| at as f32 * 4e-6 - 1.0).chain([100.0]));
        histogram
    }

    #[test]
    fn each_method_treats_a_stray_value_in_its_own_way() {
        let histogram = with_one_stray();
        assert_eq!(histogram.range(Method::MinMax), [-1.0, 100.0]);
        let [least, most] = histogram.range(Method::Percentile(99.99));
        assert!(least == -1.0 && (3.0..3.1).contains(&most), "{least}..{most}");
        // The error, (100 - most)^2 + 1e6 * (most + 1)^2 / (12 * 255^2), is least at 43.3.
        let [least, most] = histogram.range(Method::LeastError);
        assert!(least == -1.0 && (42.8..43.8).contains(&most), "{least}..{most}");
    }

    #[test]
    fn zeros_alone_have_an_empty_range() {
        let mut histogram = Histogram::new([0.0, 0.0]);
        histogram.add([0.0; 9].into_iter());
        for method in [Method::MinMax, Method::Percentile(99.0), Method::LeastError] {
            assert_eq!(histogram.range(method), [0.0, 0.0]);
        }
    }
}
