//! The sizes that windows, resizing and padding give.

use super::{MAX_COUNT, counts};
use crate::Result;
use crate::error::ensure;
use crate::graph::{PadMode, Shape, Slide, Window};
use crate::network::{ConvOptions, Padding};

pub(super) fn divides(groups: usize, channels: usize) -> Result<()> {
    counts("groups", &[groups])?;
    ensure!(channels.is_multiple_of(groups), "{groups} groups must divide its {channels} channels");
    Ok(())
}

/// The cells before and after an axis. "same" shares out `total`, with an odd cell at the end.
fn borders(padding: Padding, axis: usize, total: usize) -> Result<[usize; 2]> {
    let cells = match padding {
        Padding::Same => [total / 2, total - total / 2],
        Padding::Cells(cells) => [cells[axis]; 2],
        Padding::Sides(sides) => sides[axis],
    };
    ensure!(cells[0].max(cells[1]) <= MAX_COUNT, "padding must be at most {MAX_COUNT}");
    Ok(cells)
}

/// A window's taps and steps along each axis, before it has an input.
fn slides(
    what: &str,
    kernel: [usize; 2],
    stride: [usize; 2],
    dilation: [usize; 2],
) -> Result<[Slide; 2]> {
    counts(what, &kernel)?;
    counts("stride", &stride)?;
    counts("dilation", &dilation)?;
    Ok([0, 1].map(|axis| {
        let dilation = if kernel[axis] > 1 { dilation[axis] } else { 1 };
        Slide {
            input: 0,
            output: 1,
            kernel: kernel[axis],
            stride: stride[axis],
            dilation,
            before: 0,
        }
    }))
}

fn window(input: Shape, slides: [Slide; 2], padding: Padding) -> Result<Window> {
    let fit = |axis: usize| {
        let (slide, length) = (slides[axis], input.size()[axis]);
        let same = Slide { output: length.div_ceil(slide.stride), ..slide }.reach();
        let [before, after] = borders(padding, axis, same.saturating_sub(length))?;
        ensure!(
            slide.reach() <= before + length + after,
            "its {}×{} window does not fit its {}×{} input",
            slides[0].reach(),
            slides[1].reach(),
            input.height,
            input.width
        );
        let output = (before + length + after - slide.reach()) / slide.stride + 1;
        Ok(Slide { input: length, output, before, ..slide })
    };
    Ok(Window { y: fit(0)?, x: fit(1)? })
}

pub(super) fn convolution(input: Shape, options: ConvOptions) -> Result<Window> {
    ensure!(options.output_padding.is_none(), "only a transposed convolution has output_padding");
    window(
        input,
        slides("kernel", options.kernel, options.stride, options.dilation)?,
        options.padding,
    )
}

/// The window of the convolution that leads from a transposed convolution's output to its input.
pub(super) fn transposed(input: Shape, options: ConvOptions) -> Result<Window> {
    let slides = slides("kernel", options.kernel, options.stride, options.dilation)?;
    let fit = |axis: usize| {
        let (slide, length) = (slides[axis], input.size()[axis]);
        let extra = options.output_padding.map_or(0, |cells| cells[axis]);
        ensure!(
            extra < slide.stride.max(options.dilation[axis]),
            "its output_padding must be smaller than its stride or its dilation"
        );
        let [before, after] =
            borders(options.padding, axis, slide.reach().saturating_sub(slide.stride))?;
        let whole = extra
            + match options.padding {
                Padding::Same => before + length * slide.stride + after,
                _ => Slide { output: length, ..slide }.reach(),
            };
        ensure!(before + after < whole, "its padding leaves nothing of its output");
        Ok(Slide { input: whole - before - after, output: length, before, ..slide })
    };
    Ok(Window { y: fit(0)?, x: fit(1)? })
}

pub(super) fn pooling(
    input: Shape,
    size: [usize; 2],
    stride: [usize; 2],
    padding: Padding,
) -> Result<Window> {
    let window = window(input, slides("size", size, stride, [1, 1])?, padding)?;
    // Every window must hold a pixel.
    let is_shallow = |slide: Slide| {
        slide.before <= slide.kernel / 2
            && slide.reach() < slide.before + slide.input + slide.kernel
    };
    ensure!(
        is_shallow(window.y) && is_shallow(window.x),
        "its padding can be at most half its window before the map, and less than all of it after"
    );
    Ok(window)
}

pub(super) fn scaled(input: Shape, scale: [f64; 2]) -> Result<[usize; 2]> {
    // A ratio of two sizes may fall just short of the size that it stands for.
    let size = [0, 1].map(|axis| (input.size()[axis] as f64 * scale[axis] + 1e-6) as usize);
    counts("each side of its output", &size).map(|()| size)
}

pub(super) fn padded(input: Shape, padding: [[i64; 2]; 2], mode: PadMode) -> Result<[usize; 2]> {
    let side = |axis: usize| {
        let (length, [before, after]) = (input.size()[axis] as i64, padding[axis]);
        let most = if mode == PadMode::Reflect { length - 1 } else { MAX_COUNT as i64 };
        ensure!(before.max(after) <= most, "its padding can be at most {most}");
        ensure!(
            before.min(after) > -length && before.min(0) + after.min(0) > -length,
            "it crops away all of its {input} input"
        );
        Ok((before + length + after) as usize)
    };
    Ok([side(0)?, side(1)?])
}
