//! Moving elements between strided arrays.

/// Where the elements of an array lie, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub offset: isize,
    pub strides: Vec<isize>,
}

impl Layout {
    pub fn row_major(shape: &[usize]) -> Self {
        let mut strides = vec![1isize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as isize);
        }
        Self { offset: 0, strides }
    }

    /// Whether the elements are adjacent and in row-major order.
    pub fn is_dense(&self, shape: &[usize]) -> bool {
        let dense = Self::row_major(shape).strides;
        (0..shape.len()).all(|axis| shape[axis] == 1 || self.strides[axis] == dense[axis])
    }
}

#[derive(Clone, Copy)]
struct CopiedAxis {
    size: usize,
    from: isize,
    to: isize,
}

const SINGLE: CopiedAxis = CopiedAxis { size: 1, from: 0, to: 0 };

/// Drops axes of one element, and joins neighbours that both sides walk as one.
fn merged(shape: &[usize], from: &Layout, to: &Layout) -> Vec<CopiedAxis> {
    let mut axes: Vec<CopiedAxis> = Vec::new();
    for (position, &size) in shape.iter().enumerate().filter(|(_, size)| **size != 1) {
        let axis = CopiedAxis { size, from: from.strides[position], to: to.strides[position] };
        let span = size as isize;
        match axes.last_mut() {
            Some(outer) if outer.from == axis.from * span && outer.to == axis.to * span => {
                *outer = CopiedAxis { size: outer.size * size, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    axes
}

/// The offsets on both sides of a row-major position in `axes`.
fn locate(axes: &[CopiedAxis], mut position: usize) -> (isize, isize) {
    let (mut from, mut to) = (0, 0);
    for axis in axes.iter().rev() {
        let index = (position % axis.size) as isize;
        position /= axis.size;
        from += index * axis.from;
        to += index * axis.to;
    }
    (from, to)
}

/// Copies an array of `width`-byte elements from one layout to another.
pub fn copy(shape: &[usize], width: usize, from: (&[u8], &Layout), to: (&mut [u8], &Layout)) {
    if shape.contains(&0) {
        return;
    }
    let mut axes = merged(shape, from.1, to.1);
    let inner = axes.pop().unwrap_or(SINGLE);
    // Tiles over the axis that is closest in the source use whole cache lines on both sides.
    let closest = (0..axes.len()).min_by_key(|&axis| (axes[axis].from == 0, axes[axis].from.abs()));
    let across = closest.map_or(SINGLE, |axis| axes.remove(axis));
    for position in 0..axes.iter().map(|axis| axis.size).product() {
        let (source, target) = locate(&axes, position);
        let (source, target) = (from.1.offset + source, to.1.offset + target);
        copy_plane(width, [across, inner], (from.0, source), (to.0, target));
    }
}

/// Fills `to` with the elements from the row-major position `start` on.
pub fn copy_range(
    shape: &[usize],
    width: usize,
    from: (&[u8], &Layout),
    start: usize,
    to: &mut [u8],
) {
    let mut axes = merged(shape, from.1, &Layout::row_major(shape));
    let inner = axes.pop().unwrap_or(SINGLE);
    let mut done = 0;
    let count = to.len() / width;
    while done < count {
        let (row, column) = ((start + done) / inner.size, (start + done) % inner.size);
        let run =
            CopiedAxis { size: (inner.size - column).min(count - done), from: inner.from, to: 1 };
        let source = from.1.offset + locate(&axes, row).0 + column as isize * inner.from;
        copy_plane(width, [SINGLE, run], (from.0, source), (to, done as isize));
        done += run.size;
    }
}

fn copy_plane(width: usize, axes: [CopiedAxis; 2], from: (&[u8], isize), to: (&mut [u8], isize)) {
    match width {
        1 => copy_tiles::<1>(axes, from, to),
        2 => copy_tiles::<2>(axes, from, to),
        4 => copy_tiles::<4>(axes, from, to),
        8 => copy_tiles::<8>(axes, from, to),
        _ => copy_each(width, axes, from, to),
    }
}

/// For elements that are no numbers, such as NumPy's padded strings.
fn copy_each(
    width: usize,
    axes: [CopiedAxis; 2],
    (from, source): (&[u8], isize),
    (to, target): (&mut [u8], isize),
) {
    for position in 0..axes[0].size * axes[1].size {
        let (from_offset, to_offset) = locate(&axes, position);
        let element = &from[(source + from_offset) as usize * width..][..width];
        to[(target + to_offset) as usize * width..][..width].copy_from_slice(element);
    }
}

fn copy_tiles<const WIDTH: usize>(
    [rows, columns]: [CopiedAxis; 2],
    (from, source): (&[u8], isize),
    (to, target): (&mut [u8], isize),
) {
    let (from, to) = (from.as_chunks::<WIDTH>().0, to.as_chunks_mut::<WIDTH>().0);
    let is_run = columns.to == 1 && matches!(columns.from, 0 | 1);
    let tile = if is_run { columns.size } else { 16 };
    for first_row in (0..rows.size).step_by(64) {
        for first in (0..columns.size).step_by(tile) {
            let count = tile.min(columns.size - first);
            for row in first_row as isize..rows.size.min(first_row + 64) as isize {
                let source = source + row * rows.from + first as isize * columns.from;
                let target = target + row * rows.to + first as isize * columns.to;
                if is_run && columns.from == 1 {
                    to[target as usize..][..count]
                        .copy_from_slice(&from[source as usize..][..count]);
                } else if is_run {
                    to[target as usize..][..count].fill(from[source as usize]);
                } else {
                    for step in 0..count as isize {
                        to[(target + step * columns.to) as usize] =
                            from[(source + step * columns.from) as usize];
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_of_any_width_are_transposed() {
        let (columns, rows) =
            (Layout { offset: 0, strides: vec![1, 2] }, Layout::row_major(&[2, 3]));
        let mut copied = [0; 18];
        copy(&[2, 3], 3, (b"onefoutwofivthrsix", &columns), (&mut copied, &rows));
        assert_eq!(&copied, b"onetwothrfoufivsix");
    }

    #[test]
    fn copies_agree_with_indexing() {
        let source: Vec<u8> = (0..20_000u16).flat_map(u16::to_le_bytes).collect();
        let shape = [3, 70, 37];
        for (offset, strides) in
            [(0, [2590, 37, 1]), (5, [2590, 1, 70]), (36, [0, 37, -1]), (0, [1, 3, 0])]
        {
            let layout = Layout { offset, strides: strides.to_vec() };
            let at = |position: isize| {
                let indices = [position / 2590, position / 37 % 70, position % 37];
                (0..3).fold(offset, |sum, axis| sum + indices[axis] * strides[axis]) as u16
            };
            let expected: Vec<u8> = (0..3 * 2590).map(at).flat_map(u16::to_le_bytes).collect();
            let mut whole = vec![0; expected.len()];
            copy(&shape, 2, (&source, &layout), (&mut whole, &Layout::row_major(&shape)));
            assert_eq!(whole, expected);
            let mut part = vec![0; 6000];
            copy_range(&shape, 2, (&source, &layout), 100, &mut part);
            assert_eq!(part, expected[200..6200]);
        }
    }
}
