//! The passes of a Winograd convolution, a block of tiles at a time.

use std::ops::Range;

use super::kernel::{Kernel, Piece};
use super::scheme::{Scheme, TILE_ROWS, staggered};
use crate::graph::Slide;
use crate::kernels::Offsets;
use crate::kernels::gemm::{Gemm, Panels};
use crate::kernels::transpose::{row_runs, transpose};
use crate::kernels::winograd::{Finish, Tile, Transform};
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, start_from};
use crate::ops::conv::{Convolution, Forward};
use crate::ops::indirection::pair;
use crate::program::{Layout, Part, Work, pieces};

operands! {
    /// `kernel` is U. Uᵀ is there only if the input gradient is needed. A lazy scheme has the
    /// weights, their transpose and their gradient in place of U, Uᵀ and dU.
    pub struct Prepare { weights: Read, kernel: Write, transposed: Write }
    /// Either of `du` and `dx` may be absent. `dx` starts from any `addend`.
    pub struct Backward { x: Read, dy: Read, transposed: Read, du: Update, addend: Read, dx: Update }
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
    kernel: Kernel,
    transposed: Kernel,
    /// For each tile of a block: its place in V and in M.
    tile_rows: Vec<[u32; 2]>,
    /// The same with the sides swapped.
    tile_rows_back: Vec<[u32; 2]>,
    channel_runs: Vec<[u32; 2]>,
}

/// The input's or the output's half of the bookkeeping.
struct Side {
    layout: Layout,
    /// One group's slots in a pixel. The domain holds one group at a time.
    slots: usize,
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
        [layout, group]: [Layout; 2],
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
            slots: group.width(),
            width: reach(window.x, step[1])[2],
            tiles,
            channels: (0..group.shape.channels).map(|row| pair(row, row * PANEL)).collect(),
            point_stride: staggered(block * group.width()),
        }
    }
}

impl Winograd {
    /// Builds the tables for up to `images` at a time.
    pub fn new(scheme: Scheme, images: usize) -> Self {
        let Convolution { input, output, .. } = scheme.shapes;
        let turn = (TABLE_TILES / scheme.tiles()).clamp(1, images);
        let block = scheme.block().min(turn * scheme.tiles());
        let sizes = [turn, block];
        let rows =
            |from: usize, to: usize| (0..block).map(|tile| pair(tile * from, tile * to)).collect();
        Self {
            scheme,
            turn,
            block,
            input: Side::new(&scheme, [scheme.whole.input, input], sizes, |slide, step| {
                [slide.before, slide.input, step + slide.kernel - 1]
            }),
            output: Side::new(&scheme, [scheme.whole.output, output], sizes, |slide, step| {
                [0, slide.output, step]
            }),
            kernel: Kernel::new(scheme, input.shape.channels, output.width()),
            transposed: Kernel::new(scheme, output.pitch, input.width()),
            tile_rows: rows(input.pitch, output.pitch),
            tile_rows_back: rows(output.pitch, input.pitch),
            channel_runs: row_runs(0, input.shape.channels).collect(),
        }
    }

    /// Scratch slots for V and M, and for some columns of a lazy kernel.
    pub fn scratch(&self) -> usize {
        let lazy = self.kernel.slots().max(self.transposed.slots());
        self.scheme.all_points() * (self.input.point_stride + self.output.point_stride)
            + if self.scheme.is_lazy { lazy } else { 0 }
    }

    /// Slots in the `transposed` operand.
    pub fn transposed_slots(&self) -> usize {
        let weights = self.scheme.shapes.window.taps() * self.transposed.rows * PANEL_SLOTS;
        let lazy = weights * self.transposed.panels();
        self.scheme.whole.groups * if self.scheme.is_lazy { lazy } else { self.transposed.slots() }
    }

    /// One group's share of a kernel.
    fn of_group<'a>(&self, slots: &'a [Slot], group: usize) -> &'a [Slot] {
        let length = slots.len() / self.scheme.whole.groups;
        &slots[group * length..][..length]
    }

    /// Cuts tiles into blocks of nearly equal size, in which only the last row tile is partial.
    /// Each block goes with each of the `groups`.
    fn blocks(
        &self,
        tiles: Range<usize>,
        groups: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, usize)> {
        let runs = pieces(0..tiles.len().div_ceil(TILE_ROWS), self.block.div_ceil(TILE_ROWS));
        let edge = move |run: usize| tiles.end.min(tiles.start + run * TILE_ROWS);
        runs.flat_map(move |run| {
            groups.clone().map(move |group| (edge(run.start)..edge(run.end), group))
        })
    }

    /// V, M, and the rest of the scratch.
    fn domains<'a>(&self, work: &Work<'a>) -> [&'a [Slot]; 3] {
        let (v, rest) = work.scratch.split_at(self.scheme.all_points() * self.input.point_stride);
        let (m, rest) = rest.split_at(self.scheme.all_points() * self.output.point_stride);
        [v, m, rest]
    }

    fn transform<'a>(
        &self,
        side: &'a Side,
        (tiles, group): (&Range<usize>, usize),
        cells: &'a [Slot],
        domain: &'a [Slot],
    ) -> Transform<'a> {
        let width = side.layout.width();
        Transform {
            points: self.scheme.points,
            width: side.width,
            square: self.scheme.square(),
            tiles: &side.tiles[tiles.clone()],
            channels: 0..side.slots,
            cells: &cells[group * side.slots..],
            cell_strides: [side.layout.shape.width * width, width],
            domain,
            domain_strides: [side.point_stride, side.slots],
        }
    }

    fn at_every_point(&self, work: &Work, product: Gemm, slot_strides: [usize; 3]) {
        let repeat_strides = slot_strides.map(|slots| slots * LANES);
        Gemm { repeats: self.scheme.all_points(), repeat_strides, ..product }.run(work.level);
    }

    /// Multiplies a block's tiles at every point by some `columns` of a kernel. `rows` places each
    /// tile in the domains `from` and `to`.
    fn multiply(
        &self,
        work: &Work,
        [(from_side, from), (to_side, to)]: [(&Side, &[Slot]); 2],
        rows: &Offsets,
        (kernel, slots): (&Kernel, &[Slot]),
        columns: Range<usize>,
    ) {
        for (piece, next) in kernel.pieces_of(slots, columns) {
            let (points, background) = if self.scheme.is_lazy {
                let [.., points] = self.domains(work);
                kernel.transform(&piece, slots, points).input_transform(work.level);
                (points, Some(&next as _))
            } else {
                (&slots[piece.columns.start * kernel.rows..], work.background)
            };
            let (first, channels) = (piece.rows.start, &from_side.channels);
            let product = Gemm::new(
                &from[first / LANES..],
                Panels::packed(points, piece.rows.len()),
                Panels::contiguous(&to[piece.columns.start..]),
                rows,
                &channels[..piece.rows.end.min(channels.len()) - first],
                0..piece.columns.len(),
            );
            let addend = if first == 0 { &[] } else { product.c.slots };
            let strides = [from_side.point_stride, kernel.stride, to_side.point_stride];
            self.at_every_point(work, Gemm { addend, background, ..product }, strides);
        }
    }

    /// Writes U, and Uᵀ unless it is empty.
    pub fn prepare(&self, work: &Work, Prepare { weights, kernel, transposed }: Prepare<&[Slot]>) {
        let (rows, rows_back) = (self.kernel.rows, self.transposed.rows);
        // The matrices to transpose lie one after another within each panel, or each on its own.
        let (steps, per_panel) = match self.scheme.is_lazy {
            true => {
                ([rows, rows_back].map(|rows| rows * PANEL_SLOTS), self.scheme.shapes.window.taps())
            }
            false => ([self.kernel.stride, self.transposed.stride], 1),
        };
        let matrices = if self.scheme.is_lazy { per_panel } else { self.scheme.all_points() };
        let panels = self.kernel.panels();
        for index in work.part.range(self.scheme.whole.groups * panels) {
            let (group, panel) = (index / panels, index % panels);
            let [weights, kernel, transposed] =
                [weights, kernel, transposed].map(|slots| self.of_group(slots, group));
            let maps = panel * PANEL_SLOTS..self.output.slots.min((panel + 1) * PANEL_SLOTS);
            if !self.scheme.is_lazy {
                let points = &kernel[maps.start * rows..];
                self.kernel
                    .transform(&Piece { rows: 0..rows, columns: maps.clone() }, weights, points)
                    .input_transform(work.level);
            }
            let from = if self.scheme.is_lazy { weights } else { kernel };
            for matrix in (0..matrices).filter(|_| !transposed.is_empty()) {
                let from = Panels::packed(&from[matrix * steps[0]..], per_panel * rows);
                let to = &transposed[matrix * steps[1] + panel * PANEL * PANEL_SLOTS..];
                let to = Panels::packed(to, per_panel * rows_back);
                transpose(work.level, from, &self.channel_runs, maps.clone(), to);
            }
        }
    }

    /// Writes `y`, with nothing below `clamp_min`. Its weights are U.
    pub fn forward(
        &self,
        work: &Work,
        Forward { x, weights: kernel, bias, y, .. }: Forward<&[Slot]>,
        clamp_min: f32,
    ) {
        let (input, output, [v, m, _]) = (&self.input, &self.output, self.domains(work));
        let (mut tile_part, mut groups, mut columns) =
            (Part::WHOLE, 0..self.scheme.whole.groups, 0..output.slots);
        match !work.part.is_band && self.scheme.divides_kernel(work.images, work.part.count) {
            true if groups.len() > 1 => groups = work.part.range(groups.len()),
            true => columns = work.part.lines(output.slots),
            false => tile_part = work.part,
        }
        for images in pieces(0..work.images, self.turn) {
            let (x, y) = (input.layout.images(x, &images), output.layout.images(y, &images));
            let own = self.scheme.share(images.len(), tile_part);
            for (tiles, group) in work.until_stopped(self.blocks(own, groups.clone())) {
                let kernel = self.of_group(kernel, group);
                let bias = bias.get(group * output.slots..).unwrap_or_default();
                self.transform(input, (&tiles, group), x, v).input_transform(work.level);
                let rows = &self.tile_rows[..tiles.len()];
                self.multiply(
                    work,
                    [(input, v), (output, m)],
                    rows,
                    (&self.kernel, kernel),
                    columns.clone(),
                );
                Transform {
                    channels: columns.clone(),
                    ..self.transform(output, (&tiles, group), y, m)
                }
                .output_transform(work.level, Finish::Store { bias, clamp_min });
            }
        }
    }

    /// A part's share of so many `tiles`, in the first or the second `round`. Tiles overlap, so
    /// the parts take alternate bands, each too wide for its neighbours to touch.
    fn tiles_of_round(&self, part: Part, round: usize, tiles: usize) -> Range<usize> {
        let (window, [down, across]) = (self.scheme.shapes.window, self.scheme.step());
        let reach = (window.y.kernel - 1).div_ceil(down) * window.x.output.div_ceil(across)
            + (window.x.kernel - 1).div_ceil(across);
        let (index, count) = (2 * part.index + round, 2 * (tiles / reach / 2).clamp(1, part.count));
        if index < count { Part::nth(index, count).range(tiles) } else { 0..0 }
    }

    /// Adds to `du` and writes `dx`, each unless it is empty. In parts it takes two `round`s, and
    /// `dx` must have been started.
    pub fn backward(
        &self,
        work: &Work,
        Backward { x, dy, transposed, du, addend, dx }: Backward<&[Slot]>,
        round: Option<usize>,
    ) {
        let (input, output, [v, m, _]) = (&self.input, &self.output, self.domains(work));
        if round.is_none() {
            start_from(addend, dx);
        }
        for images in pieces(0..work.images, self.turn) {
            let count = images.len() * self.scheme.tiles();
            let own = round.map_or(0..count, |round| self.tiles_of_round(work.part, round, count));
            for (tiles, group) in work.until_stopped(self.blocks(own, 0..self.scheme.whole.groups))
            {
                let [transposed, du] = [transposed, du].map(|slots| self.of_group(slots, group));
                self.transform(output, (&tiles, group), output.layout.images(dy, &images), m)
                    .input_transform(work.level);
                if !du.is_empty() {
                    self.transform(input, (&tiles, group), input.layout.images(x, &images), v)
                        .input_transform(work.level);
                    self.add_kernel_gradient(work, tiles.len(), du);
                }
                if !dx.is_empty() {
                    let (rows, columns) = (&self.tile_rows_back[..tiles.len()], 0..input.slots);
                    self.multiply(
                        work,
                        [(output, m), (input, v)],
                        rows,
                        (&self.transposed, transposed),
                        columns,
                    );
                    self.transform(input, (&tiles, group), input.layout.images(dx, &images), v)
                        .output_transform(work.level, Finish::Add);
                }
            }
        }
    }

    /// Adds what a block of so many `tiles` gives, from V and dM.
    fn add_kernel_gradient(&self, work: &Work, tiles: usize, du: &[Slot]) {
        let (input, output, [v, dm, spare]) = (&self.input, &self.output, self.domains(work));
        let (points, addend) = if self.scheme.is_lazy { (spare, &[][..]) } else { (du, du) };
        for (piece, next) in self.kernel.pieces_of(du, 0..output.slots) {
            let product = Gemm::new(
                &v[piece.rows.start / LANES..],
                Panels::contiguous(&dm[piece.columns.start..]),
                Panels::packed(points, piece.rows.len()),
                &input.channels[..piece.rows.len()],
                &self.tile_rows[..tiles],
                0..piece.columns.len(),
            );
            let background = if self.scheme.is_lazy { Some(&next as _) } else { work.background };
            let strides = [input.point_stride, output.point_stride, self.kernel.stride];
            self.at_every_point(work, Gemm { addend, background, ..product }, strides);
            if self.scheme.is_lazy {
                self.kernel.transform(&piece, du, points).output_transform(work.level, Finish::Add);
            }
        }
    }

    /// Writes the kernel's gradient from U's.
    pub fn finish(&self, work: &Work, du: &[Slot], dw: &[Slot]) {
        let finish = Finish::Store { bias: &[], clamp_min: f32::NEG_INFINITY };
        let whole = Piece { rows: 0..self.kernel.rows, columns: 0..self.output.slots };
        for group in 0..self.scheme.whole.groups {
            let [du, dw] = [du, dw].map(|slots| self.of_group(slots, group));
            self.kernel.transform(&whole, dw, du).output_transform(work.level, finish);
        }
    }
}
