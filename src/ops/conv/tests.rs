//! Every way to convolve, against the formula, at sizes that leave every kind of partial tile.

use super::groups::regrouping;
use super::repacking::packed_place;
use super::winners::{Pooled, Winners};
use super::winograd::{Prepare, Scheme, Winograd};
use super::*;
use crate::memory::{LANES, clear, floats};
use crate::program::{Part, Work};
use crate::simd::levels;
use crate::testing::{assert_close, random_slots, values};

const IMAGES: usize = 3;
const NO_CLAMP: f32 = f32::NEG_INFINITY;

fn slide(input: usize, kernel: usize, stride: usize, before: usize) -> Slide {
    dilated(input, kernel, stride, before, 1)
}

fn dilated(input: usize, kernel: usize, stride: usize, before: usize, dilation: usize) -> Slide {
    let output = (input + 2 * before - (kernel - 1) * dilation - 1) / stride + 1;
    Slide { input, kernel, stride, before, dilation, output }
}

fn maps(window: &Window, side: fn(&Slide) -> usize, channels: usize) -> Shape {
    Shape { height: side(&window.y), width: side(&window.x), channels, flat: false }
}

fn convolution(window: Window, channels: usize, outputs: usize, groups: usize) -> Convolution {
    let input = Layout::padded(maps(&window, |slide| slide.input, channels));
    let output = Layout::padded(maps(&window, |slide| slide.output, outputs));
    Convolution { window, input, output, groups }
}

fn zeros(slots: usize) -> Vec<Slot> {
    vec![Slot::default(); slots]
}

fn work(level: Level, scratch: &[Slot]) -> Work<'_> {
    Work::new(level, IMAGES, scratch)
}

/// Random operands, and what the three passes should make of them.
struct Problem {
    shapes: Convolution,
    x: Vec<Slot>,
    weights: Vec<Slot>,
    dy: Vec<Slot>,
}

impl Problem {
    fn new(shapes: Convolution) -> Self {
        let random = &mut fastrand::Rng::with_seed(shapes.input.slots() as u64);
        let x = random_slots(random, IMAGES * shapes.input.slots());
        let problem = Self {
            shapes,
            x,
            weights: zeros(shapes.weight_slots()),
            dy: zeros(IMAGES * shapes.output.slots()),
        };
        // Padding lanes stay zero in weights and gradients, but not in maps.
        problem.for_each_term(|_, weight, output| {
            floats(&problem.weights)[weight].set(random.f32() - 0.5);
            floats(&problem.dy)[output].set(random.f32() - 0.5);
        });
        problem
    }

    /// Visits the places of the input, the weight and the output of every multiplication.
    fn for_each_term(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let Convolution { window, input, output, groups } = self.shapes;
        let (channels, maps) = (input.shape.channels / groups, output.shape.channels / groups);
        let reads = |slide: Slide, at: usize, tap: usize| {
            (at * slide.stride + tap * slide.dilation)
                .checked_sub(slide.before)
                .filter(|&place| place < slide.input)
        };
        for (image, pixel) in
            (0..IMAGES * window.outputs()).map(|at| (at / window.outputs(), at % window.outputs()))
        {
            for tap in 0..window.taps() {
                let y = reads(window.y, pixel / window.x.output, tap / window.x.kernel);
                let x = reads(window.x, pixel % window.x.output, tap % window.x.kernel);
                let (Some(y), Some(x)) = (y, x) else { continue };
                let first = image * input.slots() * LANES + (y * window.x.input + x) * input.pitch;
                for (map, channel) in
                    (0..output.shape.channels * channels).map(|at| (at / channels, at % channels))
                {
                    visit(
                        first + map / maps * channels + channel,
                        packed_place(window.taps() * channels, tap * channels + channel, map),
                        (image * window.outputs() + pixel) * output.pitch + map,
                    );
                }
            }
        }
    }

    /// `y`, `dw` and `dx`.
    fn expected(&self) -> [Vec<f64>; 3] {
        let [x, weights, dy] = [&self.x, &self.weights, &self.dy].map(|slots| values(slots));
        let [mut y, mut dw, mut dx] = [&dy, &weights, &x].map(|like| vec![0.0; like.len()]);
        self.for_each_term(|input, weight, output| {
            y[output] += x[input] * weights[weight];
            dw[weight] += x[input] * dy[output];
            dx[input] += dy[output] * weights[weight];
        });
        [y, dw, dx]
    }

    /// Checks `passes`, which fills `y`, `dw` and `dx`, at every SIMD level.
    fn check(&self, tolerance: f64, passes: impl Fn(Level, [&[Slot]; 3])) {
        let expected = self.expected();
        for (name, level) in levels() {
            let (y, dw, dx) = (self.dy.clone(), zeros(self.weights.len()), self.x.clone());
            passes(level, [&y, &dw, &dx]);
            for (pass, (got, expected)) in [y, dw, dx].iter().zip(&expected).enumerate() {
                assert_close(&values(got), expected, tolerance, (pass, name, self.shapes));
            }
        }
    }

    /// The same for `passes` that take the weights, and give their gradient, in `merged`'s blocks.
    fn check_regrouped(
        &self,
        merged: Convolution,
        tolerance: f64,
        passes: impl Fn(Level, &[Slot], [&[Slot]; 3]),
    ) {
        let regrouping = regrouping(&self.shapes, &merged).unwrap();
        self.check(tolerance, |level, [y, dw, dx]| {
            let Some(regrouping) = &regrouping else {
                return passes(level, &self.weights, [y, dw, dx]);
            };
            let [weights, sums] = [0, 1].map(|_| zeros(regrouping.slots));
            regrouping.expand(Part::WHOLE, &self.weights, &weights);
            passes(level, &weights, [y, &sums, dx]);
            regrouping.contract(&sums, dw);
        });
    }
}

fn check_direct(shapes: Convolution, parts: usize) {
    let problem = Problem::new(shapes);
    // Tables for fewer images than there are, so that they are taken in turns.
    let method = Direct::new(shapes, IMAGES - 1).unwrap();
    let gradient = InputGradient::new(shapes, IMAGES - 1, shapes.is_dense()).unwrap();
    let (Problem { x, dy, .. }, scratch) = (&problem, zeros(gradient.scratch()));
    problem.check_regrouped(shapes, 1e-5, |level, weights, [y, dw, dx]| {
        for index in 0..parts {
            let work = Work { part: Part::nth(index, parts), ..work(level, &scratch) };
            method.forward(
                &work,
                Forward { x, weights, bias: &[], addend: &[][..], y },
                Epilogue::NONE,
            );
            method.weight_gradient(&work, WeightGradient { x, dy, dw }, parts > 1);
            gradient.run(
                &work,
                InputGradientOperands { dy, weights, bias: &[], addend: &[][..], dx },
                NO_CLAMP,
            );
        }
    });
}

#[test]
fn direct_with_any_stride_padding_and_parts() {
    for (kernel, stride, before) in
        [(1, 1, 0), (1, 2, 0), (3, 1, 1), (3, 2, 0), (2, 3, 2), (5, 2, 2), (7, 1, 3)]
    {
        for (channels, outputs, parts) in [(1, 1, 1), (3, 17, 2), (9, 6, 3), (35, 50, 2)] {
            let window = Window {
                y: slide(4, kernel.min(4), stride, before),
                x: slide(7, kernel, stride, before),
            };
            check_direct(convolution(window, channels, outputs, 1), parts);
        }
    }
}

#[test]
fn direct_with_every_small_stride_and_dilation() {
    for (stride, dilation) in
        (1..=4).flat_map(|stride| (2..=6).map(move |dilation| (stride, dilation)))
    {
        for (kernel, before) in [(2, 0), (3, 1), (3, dilation), (4, 2 * dilation)] {
            let window = Window {
                y: dilated(3, 2, 1, 1, 2),
                x: dilated(13, kernel, stride, before, dilation),
            };
            check_direct(convolution(window, 3, 5, 1), 1 + stride % 2);
        }
    }
}

#[test]
fn dense_layers_over_padded_maps() {
    for (channels, outputs, parts) in [(1, 1, 1), (12, 10, 1), (50, 257, 3), (7, 530, 2)] {
        check_direct(convolution(Window::whole(2, 3), channels, outputs, 1), parts);
    }
}

#[test]
fn grouped_and_depthwise() {
    let window = Window { y: slide(5, 3, 2, 1), x: slide(4, 3, 1, 1) };
    for (groups, channels, outputs) in
        [(2, 1, 1), (19, 1, 1), (11, 1, 2), (3, 4, 4), (2, 8, 24), (3, 8, 32), (9, 3, 5)]
    {
        check_direct(convolution(window, groups * channels, groups * outputs, groups), 1);
    }
}

#[test]
fn sliding_depthwise_below_at_and_above_every_tile() {
    for (kernel, stride) in [3, 5, 7].into_iter().flat_map(|kernel| [(kernel, 1), (kernel, 2)]) {
        for (input, before) in (1..=19 + kernel)
            .flat_map(|input| [0, 1, kernel / 2, kernel + 1].map(|before| (input, before)))
        {
            if input + 2 * before < kernel {
                continue;
            }
            let down =
                [slide(4, 3, stride, 1), dilated(5, 2, 3, 2, 2), slide(1, 1, 1, 0)][input % 3];
            let channels = [2, 8, 9, 16, 24, 33][(input + before) % 6];
            let shapes = convolution(
                Window { y: down, x: slide(input, kernel, stride, before) },
                channels,
                channels,
                channels,
            );
            let problem = Problem::new(shapes);
            let Problem { x, weights, dy, .. } = &problem;
            problem.check(1e-5, |level, [y, dw, dx]| {
                use crate::kernels::depthwise::Pass;
                shapes.slide(
                    &work(level, &[]),
                    Forward { x, weights, bias: &[], addend: &[][..], y },
                    Epilogue::NONE,
                );
                shapes.slide_back(&work(level, &[]), Pass::WeightGradient, x, dw, dy);
                shapes.slide_back(&work(level, &[]), Pass::InputGradient, dx, weights, dy);
            });
        }
    }
}

fn check_winograd(shapes: Convolution, points: usize, parts: usize) {
    let (problem, scheme) = (Problem::new(shapes), Scheme::new(shapes, points).unwrap());
    let method = Winograd::new(scheme, IMAGES - 1);
    let [u, du] = &[0, 1].map(|_| zeros(scheme.kernel_slots()));
    let (transposed, scratch) = (&zeros(method.transposed_slots()), zeros(method.scratch()));
    let Problem { x, dy, .. } = &problem;
    problem.check_regrouped(
        scheme.whole,
        if points < 8 { 1e-5 } else { 3e-5 },
        |level, weights, [y, dw, dx]| {
            let whole = work(level, &scratch);
            let in_parts =
                || (0..parts).map(|index| Work { part: Part::nth(index, parts), ..whole });
            in_parts()
                .for_each(|work| method.prepare(&work, Prepare { weights, kernel: u, transposed }));
            for work in in_parts() {
                method.forward(
                    &work,
                    Forward { x, weights: u, bias: &[], addend: &[], y },
                    NO_CLAMP,
                );
            }
            clear(du);
            method.backward(
                &whole,
                winograd::Backward { x, dy, transposed, du, addend: &[], dx },
                None,
            );
            method.finish(&whole, du, dw);
        },
    );
}

#[test]
fn winograd_at_every_size_and_partial_tile() {
    for points in [4, 6, 7, 8] {
        for (kernel, extra) in (2..points)
            .flat_map(|kernel| (0..=points + 1 - kernel).map(move |extra| (kernel, extra)))
        {
            let across = slide(kernel + extra, kernel, 1, extra % kernel);
            for down in [slide(kernel + 2, kernel, 1, extra % 2), slide(2, 1, 1, 0)] {
                let window = Window { y: down, x: across };
                check_winograd(convolution(window, 3 + 4 * extra, 23 - 3 * extra, 1), points, 1);
            }
        }
    }
}

#[test]
fn winograd_with_groups_that_fill_panels_or_slots_or_are_merged() {
    let window = Window { y: slide(5, 3, 1, 1), x: slide(6, 3, 1, 1) };
    for (groups, channels, outputs) in
        [(2, 16, 32), (3, 24, 16), (3, 16, 24), (4, 8, 24), (8, 4, 4), (3, 3, 5), (32, 1, 2)]
    {
        let shapes = convolution(window, groups * channels, groups * outputs, groups);
        check_winograd(shapes, 4, 1);
        check_winograd(shapes, 6, 2);
    }
}

#[test]
fn winners_for_every_length_of_patch() {
    for (height, width, channels) in
        (1..=11).map(|height| (height, 2, 1)).chain([(3, 3, 3), (5, 5, 4)])
    {
        let window =
            Window { y: slide(height + 3, height, 1, 0), x: slide(width + 8, width, 2, 1) };
        let mut shapes = convolution(window, channels, 2 * height + 1, 1);
        shapes.input = Layout::compact(shapes.input.shape);
        let pool = Window { y: slide(4, 2, 2, 0), x: slide(6, 3, 3, 0) };
        let pooled =
            Layout::padded(maps(&pool, |slide| slide.output, shapes.output.shape.channels));
        let (problem, pooling) = (
            Problem::new(shapes),
            pool::Pooling::new(
                Pool { window: pool, mode: PoolMode::Max, count_padding: true },
                shapes.output,
            )
            .unwrap(),
        );
        // Pooling the random maps gives winners, and a gradient for them that is then spread back.
        let [gradient, winners] = [0, 1].map(|_| zeros(IMAGES * pooled.slots()));
        pooling.forward(
            &work(Level::new(), &[]),
            pool::Forward { x: &problem.dy, gains: &[], y: &gradient, winners: &winners },
        );
        pooling.backward(
            &work(Level::new(), &[]),
            pool::Backward { dy: &gradient, winners: &winners, dx: &problem.dy },
        );

        let method = Winners::new(Pooled { shapes, pool });
        let repacking = method.repacking().unwrap();
        for (name, level) in levels() {
            let (sums, dw) = (zeros(repacking.slots), zeros(shapes.weight_slots()));
            method.weight_gradient(
                &work(level, &zeros(method.scratch())),
                pooled,
                winners::Backward { x: &problem.x, dy: &gradient, winners: &winners, sums: &sums },
            );
            repacking.contract(&sums, &dw);
            assert_close(&values(&dw), &problem.expected()[1], 1e-5, (name, shapes));
        }
    }
}
