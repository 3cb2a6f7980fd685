//! The passes of a Winograd convolution, a block of tiles at a time.

use std::ops::Range;

use super::scheme::{Scheme, TILE_ROWS, staggered};
use crate::graph::Slide;
use crate::kernels::gemm::{Gemm, Panels, Start};
use crate::kernels::transpose::{row_runs, transpose};
use crate::kernels::winograd::{Finish, Tile, Transform};
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, clear};
use crate::ops::conv::{Convolution, Forward};
use crate::ops::indirection::pair;
use crate::program::{Layout, Part, Work, pieces};

operands! {
    /// `kernel` is U. Uᵀ is there only if the input gradient is needed.
    pub struct Prepare { weights: Read, kernel: Write, transposed: Write }
    /// Either of `du` and `dx` may be absent.
    pub struct Backward { x: Read, dy: Read, transposed: Read, du: Update, dx: Write }
}

/// Tiles that the tables cover; more images than that are taken in turns.
const TABLE_TILES: usize = 1024;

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
    /// Slots from one point of a block's domain to the next.
    point_stride: usize,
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

    fn domains<'a>(&self, work: &Work<'a>) -> (&'a [Slot], &'a [Slot]) {
        work.scratch.split_at(self.scheme.all_points() * self.input.point_stride)
    }

    fn transform<'a>(
        &self,
        side: &'a Side,
        tiles: &Range<usize>,
        cells: &'a [Slot],
        domain: &'a [Slot],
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
            domain,
            domain_strides: [side.point_stride, width],
        }
    }

    /// Each panel of the kernel is a tile, whose cells are all the rows of one tap.
    fn kernel_transform<'a>(
        &'a self,
        panels: Range<usize>,
        kernel: &'a [Slot],
        domain: &'a [Slot],
    ) -> Transform<'a> {
        let tap = self.input.channels.len() * PANEL_SLOTS;
        let width = self.scheme.shapes.window.x.kernel;
        Transform {
            points: self.scheme.points,
            width,
            square: self.scheme.square(),
            domain: &domain[panels.start * tap..],
            tiles: &self.kernel_tiles[panels],
            channels: 0..tap,
            cells: kernel,
            cell_strides: [width * tap, tap],
            domain_strides: [self.scheme.kernel_stride(), tap],
        }
    }

    fn at_every_point(&self, work: &Work, product: Gemm, slot_strides: [usize; 3]) {
        let repeat_strides = slot_strides.map(|slots| slots * LANES);
        Gemm { repeats: self.scheme.all_points(), repeat_strides, ..product }.run(work.level);
    }

    /// Writes U, and Uᵀ unless it is empty.
    pub fn prepare(&self, work: &Work, Prepare { weights, kernel, transposed }: Prepare<&[Slot]>) {
        let output = self.output.layout;
        for panel in work.part.range(self.kernel_tiles.len()) {
            self.kernel_transform(panel..panel + 1, weights, kernel).input_transform(work.level);
            let maps = panel * PANEL_SLOTS..output.width().min((panel + 1) * PANEL_SLOTS);
            let points = kernel.chunks(self.scheme.kernel_stride());
            for (from, to) in points.zip(transposed.chunks(self.scheme.transposed_stride())) {
                let from = Panels::packed(from, self.input.channels.len());
                let to = Panels::packed(&to[panel * PANEL * PANEL_SLOTS..], output.pitch);
                transpose(work.level, from, &self.channel_runs, maps.clone(), to);
            }
        }
    }

    /// Writes `y`, with nothing below `clamp_min`. Its weights are U.
    pub fn forward(
        &self,
        work: &Work,
        Forward { x, weights: kernel, bias, y }: Forward<&[Slot]>,
        clamp_min: f32,
    ) {
        let (input, output, (v, m)) = (&self.input, &self.output, self.domains(work));
        let width = output.layout.width();
        // With few tiles, threads divide U between them, though each must then make all of V.
        let few_tiles = work.images * self.scheme.tiles() < work.part.count * 2 * TILE_ROWS;
        let (tile_part, columns) = match few_tiles && width >= 4 * work.part.count {
            true => (Part::WHOLE, work.part.lines(width)),
            false => (work.part, 0..width),
        };
        let u = Panels::packed(kernel, input.channels.len());
        for images in pieces(0..work.images, self.turn) {
            let (x, y) = (input.layout.images(x, &images), output.layout.images(y, &images));
            for tiles in
                work.until_stopped(self.blocks(tile_part.range(images.len() * self.scheme.tiles())))
            {
                self.transform(input, &tiles, x, v).input_transform(work.level);
                let rows = &self.tile_rows[..tiles.len()];
                self.at_every_point(
                    work,
                    Gemm::new(v, u, Panels::contiguous(m), rows, &input.channels, columns.clone()),
                    [input.point_stride, self.scheme.kernel_stride(), output.point_stride],
                );
                Transform { channels: columns.clone(), ..self.transform(output, &tiles, y, m) }
                    .output_transform(work.level, Finish::Store { bias, clamp_min });
            }
        }
    }

    /// Adds to `du` and writes `dx`, each unless it is empty.
    pub fn backward(&self, work: &Work, Backward { x, dy, transposed, du, dx }: Backward<&[Slot]>) {
        let (input, output, (v, m)) = (&self.input, &self.output, self.domains(work));
        clear(dx);
        for images in pieces(0..work.images, self.turn) {
            for tiles in work.until_stopped(self.blocks(0..images.len() * self.scheme.tiles())) {
                self.transform(output, &tiles, output.layout.images(dy, &images), m)
                    .input_transform(work.level);
                if !du.is_empty() {
                    self.transform(input, &tiles, input.layout.images(x, &images), v)
                        .input_transform(work.level);
                    let (dm, du) =
                        (Panels::contiguous(m), Panels::packed(du, input.channels.len()));
                    let (depth, columns) =
                        (&self.tile_rows[..tiles.len()], 0..output.layout.width());
                    self.at_every_point(
                        work,
                        Gemm {
                            start: Start::Sum,
                            ..Gemm::new(v, dm, du, &input.channels, depth, columns)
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
                        Gemm::new(m, u, dv, rows, &output.channels, columns),
                        [output.point_stride, self.scheme.transposed_stride(), input.point_stride],
                    );
                    self.transform(input, &tiles, input.layout.images(dx, &images), v)
                        .output_transform(work.level, Finish::Add);
                }
            }
        }
    }

    /// Writes the kernel's gradient from U's.
    pub fn finish(&self, work: &Work, du: &[Slot], dw: &[Slot]) {
        let finish = Finish::Store { bias: &[], clamp_min: f32::NEG_INFINITY };
        self.kernel_transform(0..self.kernel_tiles.len(), dw, du)
            .output_transform(work.level, finish);
    }
}
