//! Winograd's transforms, built at compile time by the Cook-Toom method.
//!
//! With P points, a row of P inputs `d` and a kernel `g` of R taps give P − R + 1 outputs from P
//! multiplications:
//!
//! ```text
//! y = Aᵀ ((G g) ⊙ (Bᵀ d))
//! ```
//!
//! `G` and `A` evaluate a polynomial at the points, and `B` interpolates one.
//! [`Transform::input_transform`] applies `G`, `A` or `Bᵀ`, taking cells to the Winograd domain;
//! [`Transform::output_transform`] applies their transposes. A forward pass and both gradients need
//! nothing else. A square tile takes the transform along its rows and then down its columns.

use std::convert::identity;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::{Level, f32x8, prelude::*};

use super::vector::{Vector, pointer, read, write};
use crate::memory::{LANES, Slot};

const MOST: usize = 8;
type Matrix = [[f32; MOST]; MOST];

/// The finite points: zero, if there is an odd number of them, and then pairs of opposite sign. The
/// last point of all is infinity. Pairs that straddle 1 keep the powers, and so the rounding errors,
/// small.
const fn point(points: usize, index: usize) -> f64 {
    let finite: &[f64] = match points {
        4 => &[0.0, 1.0, -1.0],
        6 => &[0.0, 0.625, -0.625, 1.5, -1.5],
        7 => &[0.25, -0.25, 0.875, -0.875, 1.75, -1.75],
        _ => &[0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0],
    };
    finite[index]
}

/// Row i holds the powers of point i.
const fn evaluation(points: usize, width: usize) -> Matrix {
    let mut matrix = [[0.0; MOST]; MOST];
    let mut row = 0;
    while row < points - 1 {
        let (mut column, mut power) = (0, 1.0);
        while column < width {
            matrix[row][column] = power as f32;
            power *= point(points, row);
            column += 1;
        }
        row += 1;
    }
    matrix[points - 1][width - 1] = 1.0;
    matrix
}

/// Row i holds the coefficients of the polynomial that is 1 at point i and 0 at the others.
const fn interpolation(points: usize) -> Matrix {
    let mut matrix = [[0.0; MOST]; MOST];
    let mut row = 0;
    while row < points {
        let (mut polynomial, mut divisor) = ([0.0; MOST], 1.0);
        polynomial[0] = 1.0;
        let mut other = 0;
        while other < points - 1 {
            if other != row {
                let root = point(points, other);
                let mut degree = MOST - 1;
                while degree > 0 {
                    polynomial[degree] = polynomial[degree - 1] - root * polynomial[degree];
                    degree -= 1;
                }
                polynomial[0] *= -root;
                divisor *= if row < points - 1 { point(points, row) - root } else { 1.0 };
            }
            other += 1;
        }
        let mut degree = 0;
        while degree < points {
            matrix[row][degree] = (polynomial[degree] / divisor) as f32;
            degree += 1;
        }
        row += 1;
    }
    matrix
}

/// The transform between W cells and P points along one axis.
///
/// Rows for opposite points differ only in the sign of their odd columns, which halves the work.
struct Axis<const P: usize, const W: usize>;

impl<const P: usize, const W: usize> Axis<P, W> {
    const MATRIX: Matrix = if W == P { interpolation(P) } else { evaluation(P, W) };
    /// The row of the first pair, after any for zero.
    const FIRST_PAIR: usize = 1 - P % 2;

    #[inline(always)]
    fn input_transform<S: Simd, V: Vector<S>>(simd: S, cells: &[V; MOST]) -> [V; MOST] {
        let mut points = [V::splat(simd, 0.0); MOST];
        let mut ends = [Sum(None), Sum(None)];
        for cell in 0..W {
            ends[0].add(Self::MATRIX[0][cell], cells[cell]);
            ends[1].add(Self::MATRIX[P - 1][cell], cells[cell]);
        }
        // Without a zero, the first pair overwrites this.
        points[0] = ends[0].total(simd);
        points[P - 1] = ends[1].total(simd);
        for pair in 0..(P - 1) / 2 {
            let row = Self::FIRST_PAIR + 2 * pair;
            let mut parities = [Sum(None), Sum(None)];
            for cell in 0..W {
                parities[cell % 2].add(Self::MATRIX[row][cell], cells[cell]);
            }
            let (even, odd) = (parities[0].total(simd), parities[1].total(simd));
            points[row] = even + odd;
            points[row + 1] = even - odd;
        }
        points
    }

    #[inline(always)]
    fn output_transform<S: Simd, V: Vector<S>>(simd: S, points: &[V; MOST]) -> [V; MOST] {
        let mut cells = [V::splat(simd, 0.0); MOST];
        for cell in 0..W {
            let mut sum = Sum(None);
            if Self::FIRST_PAIR > 0 {
                sum.add(Self::MATRIX[0][cell], points[0]);
            }
            sum.add(Self::MATRIX[P - 1][cell], points[P - 1]);
            for pair in 0..(P - 1) / 2 {
                let row = Self::FIRST_PAIR + 2 * pair;
                let (plus, minus) = (points[row], points[row + 1]);
                let both = if cell % 2 == 0 { plus + minus } else { plus - minus };
                sum.add(Self::MATRIX[row][cell], both);
            }
            cells[cell] = sum.total(simd);
        }
        cells
    }
}

/// A sum with constant weights, from which the compiler drops the zeros and ones.
struct Sum<V>(Option<V>);

impl<V> Sum<V> {
    #[inline(always)]
    fn add<S: Simd>(&mut self, weight: f32, value: V)
    where
        V: Vector<S>,
    {
        if weight != 0.0 {
            self.0 = Some(match self.0 {
                None => value * weight,
                Some(sum) => value.mul_add(weight, sum),
            });
        }
    }

    #[inline(always)]
    fn total<S: Simd>(&self, simd: S) -> V
    where
        V: Vector<S>,
    {
        self.0.unwrap_or(V::splat(simd, 0.0))
    }
}

/// Where a tile lies. Its cells outside `rows` and `columns` read as zero and are not written.
#[derive(Clone, Debug)]
pub struct Tile {
    /// The slot of its top left cell, which padding can put before the buffer.
    pub origin: isize,
    /// The rows that exist.
    pub rows: Range<u8>,
    /// The columns that exist.
    pub columns: Range<u8>,
}

/// What [`Transform::output_transform`] does with its results.
#[derive(Clone, Copy)]
pub enum Finish<'a> {
    /// Adds them to the cells. Input tiles overlap, and always finish this way.
    Add,
    /// Adds the bias, unless it is empty, clamps, and overwrites the cells.
    Store {
        /// One value a channel.
        bias: &'a [Slot],
        /// Results below this are raised to it.
        clamp_min: f32,
    },
}

/// A transform of many tiles. Strides count slots.
pub struct Transform<'a> {
    /// Points a side: 4, 6, 7 or 8.
    pub points: usize,
    /// Cells a side: the points for an input tile, fewer for a kernel or an output tile.
    pub width: usize,
    /// Whether tiles are square, or a single row.
    pub square: bool,
    /// The tiles.
    pub tiles: &'a [Tile],
    /// The slots of each cell to transform.
    pub channels: Range<usize>,
    /// The cells.
    pub cells: &'a [Slot],
    /// From one row of cells to the next, and from one cell to the next.
    pub cell_strides: [usize; 2],
    /// The Winograd domain: the values at the points.
    pub domain: &'a [Slot],
    /// From one point to the next, and from one tile to the next.
    pub domain_strides: [usize; 2],
}

/// Calls `$method` with the points and the width as constants.
macro_rules! with_sizes {
    ($self:ident . $method:ident $arguments:tt) => {
        with_sizes!($self.$method $arguments,
            4 2, 4 3, 4 4, 6 2, 6 3, 6 4, 6 5, 6 6, 7 2, 7 3, 7 4, 7 5, 7 6, 7 7,
            8 2, 8 3, 8 4, 8 5, 8 6, 8 7, 8 8)
    };
    ($self:ident . $method:ident $arguments:tt, $($points:literal $width:literal),*) => {
        match ($self.points, $self.width) {
            $(($points, $width) => $self.$method::<$points, $width> $arguments,)*
            sizes => unreachable!("no Winograd transform for {sizes:?}"),
        }
    };
}

impl Transform<'_> {
    /// Takes the cells to the points.
    pub fn input_transform(&self, level: Level) {
        with_sizes!(self.input_transform_sized(level));
    }

    /// Takes the points to the cells.
    pub fn output_transform(&self, level: Level, finish: Finish) {
        with_sizes!(self.output_transform_sized(level, finish));
    }

    fn input_transform_sized<const P: usize, const W: usize>(&self, level: Level) {
        vectorized!(level, simd => self.for_each_cursor::<_, P, W>(simd, IntoDomain));
    }

    fn output_transform_sized<const P: usize, const W: usize>(&self, level: Level, finish: Finish) {
        vectorized!(level, simd => self.for_each_cursor::<_, P, W>(simd, finish));
    }

    /// Does each vector of channels of each tile. The first and last slot that a tile touches are checked
    /// here, so that a cursor needs no checks.
    #[inline(always)]
    fn for_each_cursor<S: Simd, const P: usize, const W: usize>(&self, simd: S, pass: impl Pass) {
        let Self { square, cell_strides: [down, across], domain_strides, .. } = *self;
        let [point_stride, tile_stride] = domain_strides;
        let Range { start, end } = self.channels;
        let last_point = (if square { P * P - 1 } else { P - 1 }) * point_stride;
        for (index, Tile { origin, rows, columns }) in self.tiles.iter().enumerate() {
            let corner = |y: u8, x: u8| origin + (y as usize * down + x as usize * across) as isize;
            let mut masks = [0; 2];
            if !rows.is_empty() && !columns.is_empty() {
                assert!(
                    rows.end.max(columns.end) as usize <= MOST
                        && corner(rows.start, columns.start) >= 0
                );
                assert!(corner(rows.end - 1, columns.end - 1) as usize + end <= self.cells.len());
                masks = [rows, columns].map(|range| (1u32 << range.end) - (1 << range.start));
            }
            let points = self.domain[index * tile_stride..][..last_point + end].as_ptr();
            let cells = self.cells.as_ptr().wrapping_offset(*origin);
            let mut channel = start;
            while channel < end {
                // Hidden from the optimiser, which would otherwise keep a pointer for every
                // cell and point in memory, instead of stepping two in registers.
                let [row, point] =
                    [cells, points].map(|first| black_box(first.wrapping_add(channel)));
                let cursor =
                    Cursor { row, point, strides: [down, across, point_stride], masks, square };
                if const { S::f32s::LEN > LANES } && channel + 1 < end {
                    pass.run::<S, S::f32s, P, W>(simd, cursor, channel);
                    channel += 2;
                    continue;
                }
                pass.run::<S, f32x8<S>, P, W>(simd, cursor, channel);
                channel += 1;
            }
        }
    }
}

/// One direction of the transform, for one vector of channels of one tile.
trait Pass: Copy {
    fn run<S: Simd, V: Vector<S>, const P: usize, const W: usize>(
        self,
        simd: S,
        cursor: Cursor,
        channel: usize,
    );
}

#[derive(Clone, Copy)]
struct IntoDomain;

impl Pass for IntoDomain {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S>, const P: usize, const W: usize>(
        self,
        simd: S,
        mut cursor: Cursor,
        _: usize,
    ) {
        let zeros = [V::splat(simd, 0.0); MOST];
        let row = identity(
            #[inline(always)]
            |cursor: &mut Cursor| {
                let mut cells = zeros;
                cursor.next_row::<W>(
                    #[inline(always)]
                    |x, cell| cells[x] = cell.load(simd),
                );
                Axis::<P, W>::input_transform(simd, &cells)
            },
        );
        if !cursor.square {
            return row(&mut cursor)[..P]
                .iter()
                .for_each(|&value| cursor.next_point().store(value));
        }
        let mut rows = [const { MaybeUninit::<[V; P]>::uninit() }; W];
        for transformed in &mut rows {
            transformed.write(*row(&mut cursor).first_chunk().expect("P is at most MOST"));
        }
        for x in 0..P {
            let mut column = zeros;
            // SAFETY: every row was just written.
            (0..W).for_each(|y| column[y] = unsafe { rows[y].assume_init_ref() }[x]);
            for &value in &Axis::<P, W>::input_transform(simd, &column)[..P] {
                cursor.next_point().store(value);
            }
        }
    }
}

impl Pass for Finish<'_> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S>, const P: usize, const W: usize>(
        self,
        simd: S,
        mut cursor: Cursor,
        channel: usize,
    ) {
        let zeros = [V::splat(simd, 0.0); MOST];
        let column = identity(
            #[inline(always)]
            |cursor: &mut Cursor| {
                let mut points = zeros;
                points[..P].iter_mut().for_each(|value| *value = cursor.next_point().load(simd));
                points
            },
        );
        let finish_row = identity(
            #[inline(always)]
            |cursor: &mut Cursor, points: &[V; MOST]| {
                let cells = Axis::<P, W>::output_transform(simd, points);
                match self {
                    Self::Store { bias, clamp_min } if W < P => {
                        let bias = if bias.is_empty() {
                            zeros[0]
                        } else {
                            Place(pointer(&bias[channel..][..V::LEN / LANES])).load(simd)
                        };
                        let least = V::splat(simd, clamp_min);
                        cursor.next_row::<W>(
                            #[inline(always)]
                            |x, cell| cell.store(least.max(cells[x] + bias)),
                        );
                    }
                    _ => cursor.next_row::<W>(
                        #[inline(always)]
                        |x, cell| cell.store(cell.load::<S, V>(simd) + cells[x]),
                    ),
                }
            },
        );
        if !cursor.square {
            let points = column(&mut cursor);
            return finish_row(&mut cursor, &points);
        }
        let mut columns = [const { MaybeUninit::<[V; W]>::uninit() }; P];
        for transformed in &mut columns {
            let cells = Axis::<P, W>::output_transform(simd, &column(&mut cursor));
            transformed.write(*cells.first_chunk().expect("W is at most MOST"));
        }
        for y in 0..W {
            let mut row = zeros;
            // SAFETY: every column was just written.
            (0..P).for_each(|x| row[x] = unsafe { columns[x].assume_init_ref() }[y]);
            finish_row(&mut cursor, &row);
        }
    }
}

/// Where a vector of channels lies. It is made only where a whole one has been checked to be.
struct Place(*mut f32);

impl Place {
    #[inline(always)]
    fn load<S: Simd, V: Vector<S>>(&self, simd: S) -> V {
        // SAFETY: see the type.
        unsafe { read(simd, self.0) }
    }

    #[inline(always)]
    fn store<S: Simd, V: Vector<S>>(&self, vector: V) {
        // SAFETY: see the type.
        unsafe { write(self.0, vector) }
    }
}

/// Steps through one vector of channels of one tile: its cells a row at a time, and its points.
struct Cursor {
    row: *const Slot,
    point: *const Slot,
    strides: [usize; 3],
    /// A bit for each row still to come that exists, and for each column that does.
    masks: [u32; 2],
    square: bool,
}

impl Cursor {
    /// Visits the cells that exist in the next row.
    #[inline(always)]
    fn next_row<const W: usize>(&mut self, mut visit: impl FnMut(usize, Place)) {
        let present = if self.masks[0] & 1 == 1 { self.masks[1] } else { 0 };
        // A cell that exists lies between the two corners that were checked.
        let cell = |x: usize| Place(self.row.wrapping_add(x * self.strides[1]).cast_mut().cast());
        if present == (1 << W) - 1 {
            for x in 0..W {
                visit(x, cell(x));
            }
        } else {
            for x in 0..W {
                if present >> x & 1 == 1 {
                    visit(x, cell(x));
                }
            }
        }
        self.row = self.row.wrapping_add(self.strides[0]);
        self.masks[0] >>= 1;
    }

    #[inline(always)]
    fn next_point(&mut self) -> Place {
        let point = self.point;
        self.point = point.wrapping_add(self.strides[2]);
        // The transforms take each of the tile's points once, and the last was checked.
        Place(point.cast_mut().cast())
    }
}
