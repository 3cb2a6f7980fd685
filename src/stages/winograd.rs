//! Convolution by Winograd's method, in all three passes.
//!
//! Inputs and kernels are spread to a few points, where the convolution of a whole tile is one
//! matrix product a point. With V the spread inputs, U the kernels and M the products:
//!
//! ```text
//! forward    M = V U        y  = collect(M)
//! backward   dM = spread(dy)
//!            dU = Vᵀ dM     dw = collect(dU), once a step
//!            dV = dM Uᵀ     dx = collect(dV), added where tiles overlap
//! ```

use std::ops::Range;

use super::direct::row_runs;
use super::regions::pair;
use super::{CACHE_SLOTS, Convolution, Cost, Epilogue, Layout, Part, Work, fetch_cycles, pieces};
use crate::kernels::product::{Panels, Product, Start};
use crate::kernels::transpose::transpose;
use crate::kernels::winograd::{Finish, Tile, Transform};
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, clear};
use crate::network::Slide;

/// Tiles that the tables cover; more images than that are taken in turns.
const TABLE_TILES: usize = 1024;

/// The rows of the product's usual register tile.
const TILE_ROWS: usize = 6;

/// The sizes of one way to do a convolution: enough to cost it, before any table is built.
#[derive(Clone, Copy)]
pub struct Scheme {
    shapes: Convolution,
    /// Points a side.
    pub points: usize,
}

/// A convolution through Winograd's transforms.
pub struct Winograd {
    /// Its sizes.
    pub scheme: Scheme,
    /// Images that the tables cover.
    turn: usize,
    /// Tiles transformed and multiplied at a time.
    block: usize,
    input: Side,
    output: Side,
    kernel_tiles: Vec<Tile>,
    /// For each tile of a block: its place in V and in M.
    tile_rows: Vec<[u32; 2]>,
    /// The same with the sides swapped.
    tile_rows_back: Vec<[u32; 2]>,
    channel_runs: Vec<[u32; 2]>,
}

/// The input's or the output's half of the bookkeeping.
struct Side {
    layout: Layout,
    /// Cells across a tile.
    width: usize,
    tiles: Vec<Tile>,
    /// For each channel: its place in a pixel, and its row in a packed matrix.
    channels: Vec<[u32; 2]>,
    /// Slots from one point of a block's spectrum to the next.
    point_stride: usize,
}

/// An odd number of cache lines, so that the points of a tile fall in different cache sets.
fn staggered(slots: usize) -> usize {
    (slots.div_ceil(PANEL_SLOTS) | 1) * PANEL_SLOTS
}

impl Scheme {
    /// The scheme with so many points, if it can do this convolution.
    pub fn new(shapes: Convolution, points: usize) -> Option<Self> {
        let Convolution { window, input, output, groups } = shapes;
        let (y, x) = (window.y, window.x);
        let fits = groups == 1
            && (y.stride, x.stride) == (1, 1)
            && (2..points).contains(&x.kernel)
            && (y.kernel == x.kernel || y.kernel == 1)
            && input.pitch.is_multiple_of(LANES)
            && input.pitch * output.pitch <= 1 << 22;
        fits.then_some(Self { shapes, points })
    }

    /// Eight points are a digit less precise than six, which a small kernel does not repay.
    pub fn wastes_precision(&self) -> bool {
        self.points == 8 && self.shapes.window.x.kernel <= 3
    }

    fn square(&self) -> bool {
        self.shapes.window.y.kernel > 1
    }

    /// Outputs down and across a tile.
    fn step(&self) -> [usize; 2] {
        let across = self.points + 1 - self.shapes.window.x.kernel;
        [if self.square() { across } else { 1 }, across]
    }

    fn all_points(&self) -> usize {
        self.points * if self.square() { self.points } else { 1 }
    }

    /// Tiles in an image.
    pub fn tiles(&self) -> usize {
        let (window, [down, across]) = (self.shapes.window, self.step());
        window.y.output.div_ceil(down) * window.x.output.div_ceil(across)
    }

    /// Slots from one point of U to the next.
    fn kernel_stride(&self) -> usize {
        staggered(self.shapes.weight_slots() / self.shapes.window.taps())
    }

    fn transposed_stride(&self) -> usize {
        let Convolution { input, output, .. } = self.shapes;
        staggered(input.width().next_multiple_of(PANEL_SLOTS) * output.pitch)
    }

    /// Slots in U, and in its gradient.
    pub fn kernel_slots(&self) -> usize {
        self.all_points() * self.kernel_stride()
    }

    /// Slots in Uᵀ.
    pub fn transposed_slots(&self) -> usize {
        self.all_points() * self.transposed_stride()
    }

    /// Tiles a block: few enough for V and M to stay in cache, unless U is so large that
    /// fetching it less often matters more.
    fn block(&self) -> usize {
        let tile = self.all_points() * (self.shapes.input.width() + self.shapes.output.width());
        let least = match self.kernel_slots() / CACHE_SLOTS {
            0 => tune("W0", 36),
            1..16 => tune("W1", 48),
            _ => tune("W2", 72),
        };
        (CACHE_SLOTS / tune("WF", 3) / tile / TILE_ROWS * TILE_ROWS).clamp(least, 144)
    }

    /// The cost of the forward pass. Each gradient costs about as much.
    pub fn cost(&self) -> Cost {
        let Convolution { input, output, .. } = self.shapes;
        let eighths = if output.width() == 1 { 6 } else { 4 };
        let products = output.width() * (input.shape.channels * eighths / 8 + tune("C0", 2));
        let transforms = input.width() * tune("C1", 4) + output.width() * tune("C2", 3);
        let fetch = fetch_cycles(self.kernel_slots());
        let tile = self.all_points() * (products + transforms) + 20 + fetch / 2 / self.block();
        Cost {
            image: self.tiles() * tile,
            call: 500 + self.all_points() * (30 + tune("PW", 1) * products) + fetch,
        }
    }

    /// The cost of one pass between the kernel and its points.
    pub fn kernel_cycles(&self) -> usize {
        2 * self.kernel_slots() + fetch_cycles(self.kernel_slots())
    }
}

/// x
pub fn tune(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}

impl Side {
    /// `reach` gives, for an axis, the padding before it, its length and the cells in a tile.
    fn new(
        scheme: &Scheme,
        layout: Layout,
        [turn, block]: [usize; 2],
        reach: impl Fn(Slide, usize) -> [usize; 3],
    ) -> Self {
        let (window, step) = (scheme.shapes.window, scheme.step());
        let axis = |slide: Slide, step: usize| {
            let [before, length, cells] = reach(slide, step);
            (0..slide.output).step_by(step).map(move |first| {
                let start = first as isize - before as isize;
                let clip = |edge: isize| (edge - start).clamp(0, cells as isize) as u8;
                (start, clip(0)..clip(length as isize))
            })
        };
        let mut tiles = Vec::with_capacity(turn * scheme.tiles());
        for image in 0..turn {
            for (y, rows) in axis(window.y, step[0]) {
                tiles.extend(axis(window.x, step[1]).map(|(x, columns)| {
                    let pixel = y * layout.shape.width as isize + x;
                    let origin =
                        (image * layout.slots()) as isize + pixel * layout.width() as isize;
                    Tile { origin, rows: rows.clone(), columns }
                }));
            }
        }
        Self {
            layout,
            width: reach(window.x, step[1])[2],
            tiles,
            channels: (0..layout.shape.channels).map(|row| pair(row, row * PANEL)).collect(),
            point_stride: staggered(block * layout.width()),
        }
    }
}

impl Winograd {
    /// Builds the tables for up to `images` at a time.
    pub fn new(scheme: Scheme, images: usize) -> Self {
        let Convolution { window, input, output, .. } = scheme.shapes;
        let turn = (TABLE_TILES / scheme.tiles()).clamp(1, images);
        let block = scheme.block().min(turn * scheme.tiles());
        let sizes = [turn, block];
        let kernel_tile = |panel: usize| Tile {
            origin: (panel * window.taps() * input.shape.channels * PANEL_SLOTS) as isize,
            rows: 0..window.y.kernel as u8,
            columns: 0..window.x.kernel as u8,
        };
        let rows =
            |from: usize, to: usize| (0..block).map(|tile| pair(tile * from, tile * to)).collect();
        Self {
            scheme,
            turn,
            block,
            input: Side::new(&scheme, input, sizes, |slide, step| {
                [slide.before, slide.input, step + slide.kernel - 1]
            }),
            output: Side::new(&scheme, output, sizes, |slide, step| [0, slide.output, step]),
            kernel_tiles: (0..output.pitch.div_ceil(PANEL)).map(kernel_tile).collect(),
            tile_rows: rows(input.pitch, output.pitch),
            tile_rows_back: rows(output.pitch, input.pitch),
            channel_runs: row_runs(0, input.shape.channels).collect(),
        }
    }

    /// Scratch slots for V and M.
    pub fn scratch(&self) -> usize {
        self.scheme.all_points() * (self.input.point_stride + self.output.point_stride)
    }

    /// Cuts tiles into blocks of nearly equal size, in which only the last row tile is partial.
    fn blocks(&self, tiles: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let groups = pieces(0..tiles.len().div_ceil(TILE_ROWS), self.block.div_ceil(TILE_ROWS));
        let edge = move |group: usize| tiles.end.min(tiles.start + group * TILE_ROWS);
        groups.map(move |groups| edge(groups.start)..edge(groups.end))
    }

    fn spectra<'a>(&self, work: &Work<'a>) -> (&'a [Slot], &'a [Slot]) {
        work.scratch.split_at(self.scheme.all_points() * self.input.point_stride)
    }

    fn transform<'a>(
        &self,
        side: &'a Side,
        tiles: &Range<usize>,
        cells: &'a [Slot],
        spectrum: &'a [Slot],
    ) -> Transform<'a> {
        let width = side.layout.width();
        Transform {
            points: self.scheme.points,
            width: side.width,
            square: self.scheme.square(),
            tiles: &side.tiles[tiles.clone()],
            channels: 0..width,
            cells,
            cell_strides: [side.layout.shape.width * width, width],
            spectrum,
            spectrum_strides: [side.point_stride, width],
        }
    }

    /// Each panel of the kernel is a tile, whose cells are all the rows of one tap.
    fn kernel_transform<'a>(
        &'a self,
        panels: Range<usize>,
        kernel: &'a [Slot],
        spectrum: &'a [Slot],
    ) -> Transform<'a> {
        let tap = self.input.channels.len() * PANEL_SLOTS;
        let width = self.scheme.shapes.window.x.kernel;
        Transform {
            points: self.scheme.points,
            width,
            square: self.scheme.square(),
            spectrum: &spectrum[panels.start * tap..],
            tiles: &self.kernel_tiles[panels],
            channels: 0..tap,
            cells: kernel,
            cell_strides: [width * tap, tap],
            spectrum_strides: [self.scheme.kernel_stride(), tap],
        }
    }

    fn at_every_point(&self, work: &Work, product: Product, slot_strides: [usize; 3]) {
        let repeat_strides = slot_strides.map(|slots| slots * LANES);
        Product { repeats: self.scheme.all_points(), repeat_strides, ..product }.run(work.level);
    }

    /// Writes U, and Uᵀ unless it is empty.
    pub fn prepare(&self, work: &Work, [weights, kernel, transposed]: [&[Slot]; 3]) {
        let output = self.output.layout;
        for panel in work.part.range(self.kernel_tiles.len()) {
            self.kernel_transform(panel..panel + 1, weights, kernel).spread(work.level);
            let maps = panel * PANEL_SLOTS..output.width().min((panel + 1) * PANEL_SLOTS);
            let points = kernel.chunks(self.scheme.kernel_stride());
            for (from, to) in points.zip(transposed.chunks(self.scheme.transposed_stride())) {
                let from = Panels::packed(from, self.input.channels.len());
                let to = Panels::packed(&to[panel * PANEL * PANEL_SLOTS..], output.pitch);
                transpose(work.level, from, &self.channel_runs, maps.clone(), to);
            }
        }
    }

    /// Writes `y`.
    pub fn forward(&self, work: &Work, [x, kernel, y]: [&[Slot]; 3], epilogue: Epilogue) {
        let (input, output, (v, m)) = (&self.input, &self.output, self.spectra(work));
        let width = output.layout.width();
        // With few tiles, threads divide U between them, though each must then make all of V.
        let few_tiles = work.images * self.scheme.tiles() < work.part.count * self.block;
        let (tile_part, columns) = match few_tiles && width >= 4 * work.part.count {
            true => (Part::WHOLE, work.part.lines(width)),
            false => (work.part, 0..width),
        };
        let u = Panels::packed(kernel, input.channels.len());
        for images in pieces(0..work.images, self.turn) {
            let (x, y) = (input.layout.images(x, &images), output.layout.images(y, &images));
            for tiles in
                work.steps(self.blocks(tile_part.range(images.len() * self.scheme.tiles())))
            {
                self.transform(input, &tiles, x, v).spread(work.level);
                let rows = &self.tile_rows[..tiles.len()];
                self.at_every_point(
                    work,
                    Product::new(
                        v,
                        u,
                        Panels::contiguous(m),
                        rows,
                        &input.channels,
                        columns.clone(),
                    ),
                    [input.point_stride, self.scheme.kernel_stride(), output.point_stride],
                );
                Transform { channels: columns.clone(), ..self.transform(output, &tiles, y, m) }
                    .collect(
                        work.level,
                        Finish::Store { bias: epilogue.bias, floor: epilogue.floor },
                    );
            }
        }
    }

    /// Adds to `du` and writes `dx`, each unless it is empty.
    pub fn backward(&self, work: &Work, [x, dy, transposed, du, dx]: [&[Slot]; 5]) {
        let (input, output, (v, m)) = (&self.input, &self.output, self.spectra(work));
        clear(dx);
        for images in pieces(0..work.images, self.turn) {
            for tiles in work.steps(self.blocks(0..images.len() * self.scheme.tiles())) {
                self.transform(output, &tiles, output.layout.images(dy, &images), m)
                    .spread(work.level);
                if !du.is_empty() {
                    self.transform(input, &tiles, input.layout.images(x, &images), v)
                        .spread(work.level);
                    let (dm, du) =
                        (Panels::contiguous(m), Panels::packed(du, input.channels.len()));
                    let (depth, columns) =
                        (&self.tile_rows[..tiles.len()], 0..output.layout.width());
                    self.at_every_point(
                        work,
                        Product {
                            start: Start::Sum,
                            ..Product::new(v, dm, du, &input.channels, depth, columns)
                        },
                        [input.point_stride, output.point_stride, self.scheme.kernel_stride()],
                    );
                }
                if !dx.is_empty() {
                    let (u, dv) =
                        (Panels::packed(transposed, output.layout.pitch), Panels::contiguous(v));
                    let (rows, columns) =
                        (&self.tile_rows_back[..tiles.len()], 0..input.layout.width());
                    self.at_every_point(
                        work,
                        Product::new(m, u, dv, rows, &output.channels, columns),
                        [output.point_stride, self.scheme.transposed_stride(), input.point_stride],
                    );
                    self.transform(input, &tiles, input.layout.images(dx, &images), v)
                        .collect(work.level, Finish::Add);
                }
            }
        }
    }

    /// Writes the kernel's gradient from U's.
    pub fn finish(&self, work: &Work, [du, dw]: [&[Slot]; 2]) {
        let finish = Finish::Store { bias: &[], floor: f32::NEG_INFINITY };
        self.kernel_transform(0..self.kernel_tiles.len(), dw, du).collect(work.level, finish);
    }
}
