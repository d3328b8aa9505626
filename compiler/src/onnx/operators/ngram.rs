//! Counting n-grams.

use super::constant::{integer_vector, vector};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[one("TfIdfVectorizer", 9, vectorize)];

const MOST_ENTRIES: usize = 1 << 22;

/// The input and the pool as integers. A string becomes its first position in the pool.
fn tokens(call: &Call) -> Result<(Value, Vec<i64>)> {
    let Item::Strings(strings) = call.item(0) else {
        return Ok((call.cast(&call.integers(0)?, I64)?, call.required("pool_int64s")?));
    };
    let pool = call.required::<Vec<&str>>("pool_strings")?;
    Ok((strings.positions_among(call, &pool)?, super::strings::first_positions(&pool)))
}

fn vectorize(call: &Call) -> Result<Value> {
    let (input, pool) = tokens(call)?;
    let (Some((length, rows)), 1..=2) = (input.shape().split_last(), input.rank()) else {
        invalid!("its input must have one axis or two");
    };
    let columns = call.required::<Vec<i64>>("ngram_indexes")?;
    let lengths = call.count("min_gram_length", None)?..=call.count("max_gram_length", None)?;
    let distances = Size::from(call.required::<i64>("max_skip_count")?.max(0)).minimum(length) + 1;
    let end = |&column: &i64| usize::try_from(column).unwrap_or(MOST_ENTRIES) + 1;
    let width = columns.iter().map(end).max().unwrap_or(0);
    if width > MOST_ENTRIES {
        invalid!("an n-gram index is negative or above {MOST_ENTRIES}");
    }

    // The pool has all 1-grams, then all 2-grams, and so on.
    let mut starts = vec![0; width];
    let mut sizes = vec![0; width];
    let bounds = [call.required::<Vec<i64>>("ngram_counts")?, vec![pool.len() as i64]].concat();
    if !bounds.is_sorted() || bounds[0] < 0 {
        invalid!("its ngram_counts must ascend within the pool");
    }
    let grams = bounds.windows(2).zip(1..).flat_map(|(bounds, size)| {
        (0..(bounds[1] - bounds[0]) / size).map(move |gram| (bounds[0] + gram * size, size))
    });
    for ((start, size), &column) in
        grams.zip(&columns).filter(|((_, size), _)| lengths.contains(&(*size as usize)))
    {
        if sizes[column as usize] != 0 {
            unsupported!("several n-grams that share the index {column}");
        }
        (starts[column as usize], sizes[column as usize]) = (start, size);
    }

    let tables = [&pool, &starts, &sizes].map(|table| integer_vector(call, table));
    let shape = [rows, &sizes![width]].concat();
    let counts =
        call.map(F32, &shape, &[&input, &tables[0], &tables[1], &tables[2]], |at, operands| {
            let (row, column) = at.split_at(rows.len());
            let start = Size::data(&operands[2].at(column));
            let size = Size::data(&operands[3].at(column));
            call.sum_over(&distances, |skipped| {
                call.sum_over(length, |first| {
                    let item = call.index(&size);
                    let found = operands[0].at([row, &[first + (skipped + 1) * &item]].concat());
                    let is_same = found.equal(operands[1].at([&start + &item])).cast(F32);
                    let is_same = is_same.reduce(Reduction::Minimum, &item);
                    let fits = (first + (skipped + 1) * (&size - 1)).less(length);
                    is_same.only_if(&Scalar::test(fits * skipped.minimum(1).less(&size)), 0.0)
                })
            })
        })?;
    let weights = call.attribute::<Vec<f64>>("weights")?.filter(|weights| !weights.is_empty());
    let weights = call.broadcast(&vector(call, F32, &weights.unwrap_or(vec![1.0])), &shape)?;
    match call.required("mode")? {
        "TF" => Ok(counts),
        "IDF" => call.formula([&counts, &weights], |[count, weight]| count.minimum(1.0) * weight),
        "TFIDF" => call.multiply(&counts, &weights),
        other => invalid!("the mode {other:?} is not TF, IDF or TFIDF"),
    }
}
