//! The direct convolution, which also serves dense, grouped and depthwise layers.
//!
//! ```text
//! y[pixel][map]       = Σ tap, channel   x[pixel + tap][channel] × w[tap][channel][map]
//! dw[tap][channel][map] = Σ pixel        x[pixel + tap][channel] × dy[pixel][map]
//! dx[pixel][channel]  = Σ tap, map       dy[pixel − tap][map]    × w[tap][channel][map]
//! ```
//!
//! All three are one [`Product`] over different tables.

use std::ops::Range;

use super::groups::{Band, bands, regrouping};
use super::rearrangement::Rearrangement;
use super::regions::{Direction, Region, Strides, check_tables, pair, regions};
use super::{CACHE_SLOTS, Convolution, Cost, Epilogue, Layout, Part, Work, fetch_cycles, pieces};
use crate::Result;
use crate::kernels::Offsets;
use crate::kernels::product::{Panels, Product, Start};
use crate::kernels::transpose::transpose;
use crate::memory::{LANES, PANEL, PANEL_SLOTS, Slot, clear, slots_for};
use crate::network::Window;

/// Pixels that the tables cover; more images than that are taken in turns.
const TABLE_PIXELS: usize = 4096;
/// Maps transposed at a time in a dense layer, so that its weights are read in long runs.
const MAP_BLOCK: usize = 256;

/// The rows, and the slots across, of one piece of a streamed weight gradient.
const STREAM_ROWS: usize = 288;
const STREAM_SLOTS: usize = 16;

/// A convolution computed term by term.
pub struct Direct {
    shapes: Convolution,
    /// Images that the tables cover.
    turn: usize,
    bands: Vec<Band>,
    forward: Tables,
    backward: Option<Backward>,
}

struct Tables {
    regions: Vec<Region>,
    /// For each band and region: offsets into the maps read and into the weights.
    depths: Vec<Vec<Vec<[u32; 2]>>>,
}

/// What the input gradient needs. It transposes the kernel piece by piece as it goes, which costs
/// less than keeping a second copy up to date.
struct Backward {
    tables: Tables,
    /// Taps in the transposed kernel: one for a dense layer, whose whole input counts as a pixel.
    taps: usize,
    /// Rows for each tap of the transposed kernel.
    map_block: usize,
    /// For each band and slot of channels written: the kernel rows that it comes from.
    runs: Vec<Vec<[u32; 2]>>,
}

impl Convolution {
    /// Whether each map reads one channel of its own.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1
            && [self.input, self.output].iter().all(|maps| maps.shape.channels == self.groups)
    }

    fn is_dense(&self) -> bool {
        let whole = |slide: crate::network::Slide| slide.kernel == slide.input && slide.before == 0;
        self.groups == 1
            && self.window.outputs() == 1
            && whole(self.window.y)
            && whole(self.window.x)
    }

    /// Slots in its packed kernel.
    pub fn weight_slots(&self) -> usize {
        let rows = self.window.taps() * self.input.shape.channels / self.groups;
        rows * self.output.shape.channels.div_ceil(PANEL) * PANEL_SLOTS
    }
}

fn strides(layout: Layout) -> Strides {
    Strides { pixel: layout.pitch, image: layout.slots() * LANES }
}

impl Tables {
    /// `terms(band)` lists what each tap expands to, and `tap_rows(band)` is the weights' rows for a tap.
    fn new(
        regions: Vec<Region>,
        bands: &[Band],
        terms: impl Fn(&Band) -> Range<usize>,
        tap_rows: impl Fn(&Band) -> usize,
    ) -> Result<Self> {
        let taps: usize = regions.iter().map(|region| region.taps.len()).sum();
        check_tables(taps * bands.iter().map(|band| terms(band).len()).sum::<usize>())?;
        let depth = |band: &Band, region: &Region| {
            let mut depth = Vec::with_capacity(region.taps.len() * terms(band).len());
            for &[offset, tap] in &region.taps {
                depth.extend(terms(band).enumerate().map(|(row, term)| {
                    pair(offset as usize + term, (tap as usize * tap_rows(band) + row) * PANEL)
                }));
            }
            depth
        };
        let depths =
            bands.iter().map(|band| regions.iter().map(|region| depth(band, region)).collect());
        Ok(Self { depths: depths.collect(), regions })
    }

    /// A band's products: the pixels of each region, in runs short enough to stop between, and
    /// their depth.
    fn products(
        &self,
        work: &Work,
        band: usize,
        images: usize,
    ) -> impl Iterator<Item = [&Offsets; 2]> {
        self.regions.iter().zip(&self.depths[band]).flat_map(move |(region, depth)| {
            work.steps(region.pixels(images).chunks(TABLE_PIXELS))
                .map(|pixels| [pixels, depth.as_slice()])
        })
    }
}

impl Direct {
    /// Scratch slots for [`Self::stream_weight_gradient`].
    pub const STREAM_SCRATCH: usize = STREAM_ROWS * STREAM_SLOTS;

    /// Builds the tables for up to `images` at a time, and the input gradient's if asked.
    pub fn new(shapes: Convolution, images: usize, input_gradient: bool) -> Result<Self> {
        let Convolution { window, input, output, .. } = shapes;
        let reach = u32::MAX as usize / LANES / input.slots().max(output.slots());
        let turn = (TABLE_PIXELS / window.outputs()).min(images).min(reach).max(1);
        let depthwise = shapes.is_depthwise();
        let bands = if depthwise {
            let slots = 0..shapes.weight_slots();
            vec![Band { channels: 0..1, maps: 0..shapes.groups, rows: window.taps(), slots }]
        } else {
            bands(&shapes)
        };
        let sides = [strides(input), strides(output)];
        let forward = regions(&window, Direction::Forward, sides, turn)?;
        let forward =
            Tables::new(forward, &bands, |band| band.channels.clone(), |band| band.channels.len())?;
        let backward = input_gradient.then(|| Backward::new(&shapes, &bands, turn)).transpose()?;
        Ok(Self { shapes, turn, bands, forward, backward })
    }

    /// How its kernel must be rearranged, if it has groups and is not depthwise.
    pub fn regrouping(&self) -> Result<Option<Rearrangement>> {
        let grouped = self.shapes.groups > 1 && !self.shapes.is_depthwise();
        grouped.then(|| regrouping(&self.shapes, &self.bands)).transpose()
    }

    /// The cost of any one of the three passes.
    pub fn cost(shapes: &Convolution) -> Cost {
        let Convolution { window, input, output, .. } = shapes;
        let used = |slide: crate::network::Slide| {
            let lost = (slide.before * (slide.before + 1)).div_ceil(slide.stride);
            (slide.output * slide.kernel).saturating_sub(lost).max(slide.output)
        };
        let (channels, eighths) = match shapes.groups {
            _ if shapes.is_depthwise() => (1, 8),
            1 => (input.shape.channels, if output.width() == 1 { 6 } else { 4 }),
            _ => (bands(shapes)[0].channels.len(), 5),
        };
        let sums = used(window.y) * used(window.x) * channels * output.width();
        let image = sums * eighths / 8 + 2 * output.slots();
        // Each region starts its own product, and ends on a partial tile.
        let regions: usize =
            [window.y, window.x].map(|slide| 1 + 2 * slide.before / slide.stride).iter().product();
        let partial_tiles = (regions - 1) * (100 + window.taps() * channels * output.width());
        Cost { image, call: 200 + partial_tiles + fetch_cycles(shapes.weight_slots()) }
    }

    /// Scratch slots for [`Self::input_gradient`].
    pub fn scratch(&self) -> usize {
        self.backward
            .as_ref()
            .map_or(0, |backward| backward.panels_at_once() * backward.rows() * PANEL_SLOTS)
    }

    /// Splits columns between the parts if `prefer_columns` and each gets some, and else rows.
    fn share(part: Part, columns: usize, prefer_columns: bool) -> (Part, Range<usize>) {
        match prefer_columns && columns >= part.count * PANEL_SLOTS {
            true => (Part::WHOLE, part.lines(columns)),
            false => (part, 0..columns),
        }
    }

    /// Whether threads should divide the weights between them, rather than the pixels.
    fn weights_dominate(&self, images: usize) -> bool {
        self.shapes.weight_slots() > images * self.shapes.input.slots()
    }

    /// Writes `y`.
    pub fn forward(&self, work: &Work, [x, weights, y]: [&[Slot]; 3], epilogue: Epilogue) {
        let Convolution { input, output, .. } = self.shapes;
        for images in pieces(0..work.images, self.turn) {
            for (index, band) in self.bands.iter().enumerate() {
                let first = band.maps.start / LANES;
                let (rows, columns) = Self::share(
                    work.part,
                    slots_for(band.maps.len()),
                    self.weights_dominate(work.images),
                );
                let x = input.images(x, &images);
                let weights = Panels::packed(&weights[band.slots.clone()], band.rows);
                let y = Panels::contiguous(&output.images(y, &images)[first..]);
                for [pixels, depth] in self.forward.products(work, index, images.len()) {
                    let pixels = rows.of(pixels);
                    Product {
                        start: match epilogue.bias {
                            [] => Start::Zero,
                            bias => Start::Bias(&bias[first..]),
                        },
                        floor: epilogue.floor,
                        lanewise: self.shapes.is_depthwise(),
                        ..Product::new(x, weights, y, pixels, depth, columns.clone())
                    }
                    .run(work.level);
                }
            }
        }
    }

    /// Adds to `dw`, or with `overwrite` replaces it. Only then may the work be in parts.
    pub fn weight_gradient(&self, work: &Work, [x, dy, dw]: [&[Slot]; 3], overwrite: bool) {
        let Convolution { input, output, .. } = self.shapes;
        // Regions share taps, so rows can be divided, or written afresh, only if there is one.
        let one_region = self.forward.regions.len() == 1 && work.images > 0;
        let one_region =
            one_region && self.forward.regions[0].taps.len() == self.shapes.window.taps();
        for (index, band) in self.bands.iter().enumerate() {
            let width = slots_for(band.maps.len());
            let (rows, columns) = match one_region {
                true => Self::share(work.part, width, true),
                false => (Part::WHOLE, work.part.lines(width)),
            };
            let (dw, mut fresh) = (&dw[band.slots.clone()], overwrite && one_region);
            if overwrite && !one_region {
                let [start, end] = [columns.start, columns.end]
                    .map(|at| at.next_multiple_of(PANEL_SLOTS) * band.rows);
                clear(&dw[start..end]);
            }
            for images in pieces(0..work.images, self.turn) {
                let x = input.images(x, &images);
                let dy = Panels::contiguous(&output.images(dy, &images)[band.maps.start / LANES..]);
                for [pixels, taps] in self.forward.products(work, index, images.len()) {
                    let dw = Panels::packed(dw, band.rows);
                    Product {
                        start: if std::mem::take(&mut fresh) { Start::Zero } else { Start::Sum },
                        lanewise: self.shapes.is_depthwise(),
                        ..Product::new(x, dy, dw, rows.of(taps), pixels, columns.clone())
                    }
                    .run(work.level);
                }
            }
        }
    }

    /// Whether [`Self::stream_weight_gradient`] can take so many images.
    pub fn can_stream(&self, images: usize) -> bool {
        self.shapes.is_dense() && images <= self.turn
    }

    /// Hands a dense layer's weight gradient to `consume` piece by piece, while each is in cache,
    /// with its first slot. It needs [`Self::STREAM_SCRATCH`].
    pub fn stream_weight_gradient(
        &self,
        work: &Work,
        [x, dy]: [&[Slot]; 2],
        mut consume: impl FnMut(usize, &[Slot]),
    ) {
        let (pixels, taps) =
            (self.forward.regions[0].pixels(work.images), &self.forward.depths[0][0]);
        let (width, row_blocks) = (self.shapes.output.width(), taps.len().div_ceil(STREAM_ROWS));
        for block in work.part.range(width.div_ceil(STREAM_SLOTS) * row_blocks) {
            let (column, row) =
                (block / row_blocks * STREAM_SLOTS, block % row_blocks * STREAM_ROWS);
            let (columns, count) =
                (STREAM_SLOTS.min(width - column), STREAM_ROWS.min(taps.len() - row));
            let mut rows = [[0; 2]; STREAM_ROWS];
            for (index, (entry, tap)) in rows.iter_mut().zip(&taps[row..]).enumerate() {
                *entry = [tap[0], (index * PANEL) as u32];
            }
            let piece = &work.scratch[..columns.next_multiple_of(PANEL_SLOTS) * count];
            if !columns.is_multiple_of(PANEL_SLOTS) {
                clear(piece);
            }
            let (dy, dw) = (Panels::contiguous(&dy[column..]), Panels::packed(piece, count));
            Product::new(x, dy, dw, &rows[..count], pixels, 0..columns).run(work.level);
            for (index, panel) in piece.chunks(count * PANEL_SLOTS).enumerate() {
                consume((column + index * PANEL_SLOTS) * taps.len() + row * PANEL_SLOTS, panel);
            }
        }
    }

    /// Writes `dx`.
    pub fn input_gradient(&self, work: &Work, [dy, weights, dx]: [&[Slot]; 3]) {
        let backward = self.backward.as_ref().expect("built with the input gradient");
        for (index, band) in self.bands.iter().enumerate() {
            let weights = Panels::packed(&weights[band.slots.clone()], band.rows);
            let runs = &backward.runs[index];
            let (rows, columns) =
                Self::share(work.part, runs.len(), self.weights_dominate(work.images));
            let pass = |kernel: Panels, maps: Range<usize>, columns: Range<usize>| {
                for images in pieces(0..work.images, self.turn) {
                    let dy = &self.shapes.output.images(dy, &images)[maps.start / LANES..];
                    let first = band.channels.start / LANES + columns.start;
                    let dx = Panels::contiguous(&self.shapes.input.images(dx, &images)[first..]);
                    for [pixels, depth] in backward.tables.products(work, index, images.len()) {
                        // Only a single tap's maps come in blocks, of which the last may be short.
                        let terms = if backward.taps == 1 {
                            depth.len().min(maps.len())
                        } else {
                            depth.len()
                        };
                        let (pixels, depth) = (rows.of(pixels), &depth[..terms]);
                        Product {
                            start: if maps.start == 0 { Start::Zero } else { Start::Sum },
                            lanewise: self.shapes.is_depthwise(),
                            ..Product::new(dy, kernel, dx, pixels, depth, 0..columns.len())
                        }
                        .run(work.level);
                    }
                }
            };
            if self.shapes.is_depthwise() {
                debug_assert_eq!(work.part.count, 1);
                return pass(weights, 0..1, 0..self.shapes.input.width());
            }
            let at_once = backward.panels_at_once() * PANEL_SLOTS;
            for first in work.steps(columns.clone().step_by(at_once)) {
                let columns = first..columns.end.min(first + at_once);
                for first_map in (0..band.maps.len()).step_by(backward.map_block) {
                    let maps = first_map..band.maps.len().min(first_map + backward.map_block);
                    for tap in 0..backward.taps {
                        let from = &weights.slots[tap * band.channels.len() * PANEL_SLOTS..];
                        let to = &work.scratch[tap * backward.map_block * PANEL_SLOTS..];
                        transpose(
                            work.level,
                            Panels::packed(from, band.rows),
                            &runs[columns.clone()],
                            maps.start / LANES..slots_for(maps.end),
                            Panels::packed(to, backward.rows()),
                        );
                    }
                    pass(Panels::packed(work.scratch, backward.rows()), maps, columns.clone());
                }
            }
        }
    }
}

impl Backward {
    fn new(shapes: &Convolution, bands: &[Band], turn: usize) -> Result<Self> {
        let Convolution { input, output, .. } = *shapes;
        let (window, pixels) = match shapes.is_dense() {
            true => (Window::whole(1, 1), input.shape.pixels()),
            false => (shapes.window, 1),
        };
        let maps = bands[0].maps.len().next_multiple_of(LANES);
        let map_block = match window.taps() {
            _ if shapes.is_depthwise() => 1,
            1 => maps.min(MAP_BLOCK),
            _ => maps,
        };
        let regions =
            regions(&window, Direction::Backward, [strides(output), strides(input)], turn)?;
        let terms = |band: &Band| band.maps.start..band.maps.end.min(band.maps.start + map_block);
        let runs = |band: &Band| {
            let channels = band.channels.len();
            (0..pixels).flat_map(|pixel| row_runs(pixel * channels, channels)).collect()
        };
        Ok(Self {
            tables: Tables::new(regions, bands, terms, |_| map_block)?,
            taps: window.taps(),
            map_block,
            runs: bands.iter().map(runs).collect(),
        })
    }

    fn rows(&self) -> usize {
        self.taps * self.map_block
    }

    fn panels_at_once(&self) -> usize {
        let fitting = CACHE_SLOTS / 4 / (self.rows() * PANEL_SLOTS);
        fitting.max(2).min(self.runs[0].len().div_ceil(PANEL_SLOTS))
    }
}

/// Cuts `count` rows from `first` into the runs that [`transpose`] takes.
pub(super) fn row_runs(first: usize, count: usize) -> impl Iterator<Item = [u32; 2]> {
    (0..count).step_by(LANES).map(move |row| pair(first + row, LANES.min(count - row)))
}
