//! Mean and max pooling over any windows: overlapping, padded or global.

use std::sync::Arc;

use super::indirection::{Direction, Region, Strides, check_tables, pair, regions};
use crate::Result;
use crate::graph::{Pool, PoolMode, Shape, Slide, Window};
use crate::kernels::pool::Windows;
use crate::memory::{Slot, clear};
use crate::program::{BufferId, Builder, Cost, Layout, NONE, Value, Work};

operands! {
    /// With `winners`, max-pooling can rank values by their products with `gains`.
    pub struct Forward { x: Read, gains: Read, y: Write, winners: Write }
    pub struct Backward { dy: Read, winners: Read, dx: Write }
}

/// A pooling's indirection buffers.
pub struct Pooling {
    pool: Pool,
    input: Layout,
    pub output: Layout,
    /// Each with its taps.
    regions: Vec<(Region, Vec<[u32; 2]>)>,
}

pub fn emit<'a>(
    b: &mut Builder<'a>,
    name: &'a str,
    pool: Pool,
    x: Value,
    gains: BufferId,
) -> Result<Value> {
    // The means of the rows come first, since those can be taken band by band.
    let [height, width] = x.layout.shape.size();
    if pool.mode == PoolMode::Mean
        && pool.window == Window::whole(height, width)
        && height.min(width) >= 7
    {
        let each_row = Slide { output: height, kernel: 1, stride: 1, ..pool.window.y };
        let rows =
            emit(b, name, Pool { window: Window { y: each_row, ..pool.window }, ..pool }, x, NONE)?;
        return emit(b, name, Pool { window: Window::whole(height, 1), ..pool }, rows, NONE);
    }
    let pooling = Arc::new(Pooling::new(pool, x.layout)?);
    let needs_winners = pool.mode == PoolMode::Max && (x.needs_gradient() || gains != NONE);
    let Forward { y, winners, .. } = pooling.emit_forward(b, name, x, gains, needs_winners);
    Ok(b.record(y, pooling.output, x.needs_gradient(), move |b, dy| {
        let operands = Backward { dy, winners, dx: b.maps(x.layout) };
        let step = b.program.step(
            format!("{name} pool backward"),
            pooling.cost(),
            operands,
            move |work, operands| {
                pooling.backward(work, operands);
            },
        );
        step.by_inputs(pool.window, [dy, winners])
            .in_units(pool.window.y.stride)
            .allow_bands(pool.window.tiles_input());
        b.pass_back(name, x, operands.dx);
        Ok(())
    }))
}

impl Pooling {
    pub fn new(pool: Pool, input: Layout) -> Result<Self> {
        let output = Layout::padded(Shape::maps(pool.window.output_size(), input.shape.channels));
        let sides =
            [input, output].map(|maps| Strides { pixel: maps.width(), image: maps.slots() });
        let regions = regions(&pool.window, Direction::Forward, sides, 1)?;
        check_tables(regions.iter().map(Region::tap_count).sum())?;
        let with_taps = |region: Region| {
            let taps = region.taps().map(|[offset, tap]| pair(offset, tap)).collect();
            (region, taps)
        };
        Ok(Self { pool, input, output, regions: regions.into_iter().map(with_taps).collect() })
    }

    pub fn emit_forward(
        self: &Arc<Self>,
        b: &mut Builder,
        name: &str,
        x: Value,
        gains: BufferId,
        needs_winners: bool,
    ) -> Forward<BufferId> {
        let (y, winners) =
            (b.maps(self.output), if needs_winners { b.maps(self.output) } else { NONE });
        let (operands, this, mode) = (
            Forward { x: x.buffer, gains, y, winners },
            self.clone(),
            b.mode_by_pixels(self.output),
        );
        let step =
            b.program.step(format!("{name} pool"), self.cost(), operands, move |work, operands| {
                this.forward(work, operands);
            });
        step.mode(mode).by_outputs(self.pool.window, x.buffer);
        operands
    }

    /// The cost of either pass.
    fn cost(&self) -> Cost {
        Cost::per_image(self.output.slots() * (self.pool.window.taps() + 2))
    }

    /// Calls `pass` for each region of each image, with the share of a window that a tap has.
    fn for_each(&self, work: &Work, pass: impl Fn(usize, Windows, f32)) {
        for image in 0..work.images {
            for (region, taps) in &self.regions {
                let pixels = region.share(1, work.part);
                let counted =
                    if self.pool.count_padding { self.pool.window.taps() } else { taps.len() };
                pass(
                    image,
                    Windows { pixels, taps, width: self.input.width() },
                    1.0 / counted as f32,
                );
            }
        }
    }

    pub fn forward(&self, work: &Work, Forward { x, gains, y, winners }: Forward<&[Slot]>) {
        self.for_each(work, |image, windows, share| {
            let (x, y) = (self.input.image(x, image), self.output.image(y, image));
            match (self.pool.mode, self.output.image(winners, image)) {
                (PoolMode::Mean, _) => windows.mean(work.level, share, x, y),
                (PoolMode::Max, []) => windows.max(work.level, x, y),
                (PoolMode::Max, winners) => windows.pick(work.level, gains, [x, y, winners]),
            }
        });
    }

    pub fn backward(&self, work: &Work, Backward { dy, winners, dx }: Backward<&[Slot]>) {
        let overlap = !self.pool.window.tiles_input();
        if overlap {
            clear(dx);
        }
        self.for_each(work, |image, windows, share| {
            let (dx, dy) = (self.input.image(dx, image), self.output.image(dy, image));
            match self.pool.mode {
                PoolMode::Mean => windows.mean_back(work.level, share, overlap, dy, dx),
                PoolMode::Max => windows.max_back(
                    work.level,
                    overlap,
                    [self.output.image(winners, image), dy, dx],
                ),
            }
        });
    }
}
