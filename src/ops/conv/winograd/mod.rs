//! Convolution by Winograd's method, in all three passes (Lavin and Gray, "Fast Algorithms for
//! Convolutional Neural Networks", 2016).
//!
//! In the Winograd domain, the convolution of a whole tile is one matrix product a point. With V
//! the inputs there, U the kernels and M the products:
//!
//! ```text
//! forward    M = V U        y  = output transform of M
//! backward   dM = input transform of dy
//!            dU = Vᵀ dM     dw = output transform of dU, once a step
//!            dV = dM Uᵀ     dx = output transform of dV, added where tiles overlap
//! ```

mod kernel;
mod scheme;
mod tiles;

use std::sync::Arc;

pub use self::scheme::Scheme;
pub use self::tiles::{Backward, Prepare, Winograd};
use super::{Forward, Job};
use crate::memory::start_from;
use crate::program::{BufferId, Builder, Cost, Mode, NONE, Path, Storage, Unary, Value};

/// Up to this, each shard transforms a kernel for itself sooner than it could fetch another core's.
const OWN_KERNEL_CYCLES: usize = 16_000;

pub(super) fn emit<'a>(b: &mut Builder<'a>, mut job: Job<'a>, scheme: Scheme) -> Value {
    let Job { name, shapes, x, weights, bias, epilogue, .. } = job;
    let scheme = match job.learned {
        Some(_) => scheme.lazy_for(b.options.batch.div_ceil(b.shards), b.engine.forces(Path::Lazy)),
        None => scheme,
    };
    let winograd = Arc::new(Winograd::new(scheme, b.options.batch));
    let lazy = if scheme.is_lazy { " lazy" } else { "" };
    let (label, cost) = (format!("{name} winograd{}{lazy}", scheme.points), scheme.cost());
    let is_by_image = b.mode_for(cost) == Mode::ByImage;
    let (mode, storage) =
        match job.changes && is_by_image && scheme.kernel_cycles() < OWN_KERNEL_CYCLES {
            true => (Mode::BeforeImages, Storage::Own),
            false => job.next_derivation(),
        };
    let [kernel, transposed] = [
        (!scheme.is_lazy, scheme.kernel_slots()),
        (x.needs_gradient(), winograd.transposed_slots()),
    ]
    .map(|(needed, slots)| if needed { b.program.buffer(storage, slots) } else { NONE });
    let (prepare, operands) = (winograd.clone(), Prepare { weights, kernel, transposed });
    let step = b.program.step(
        format!("{label} kernel"),
        Cost::per_call(scheme.kernel_cycles()),
        operands,
        move |work, operands| {
            prepare.prepare(work, operands);
        },
    );
    step.mode(mode);

    let kernel = if scheme.is_lazy { weights } else { kernel };
    let (y, mode, forward) = (b.maps(shapes.output), b.mode_for(cost), winograd.clone());
    let divides_kernel = mode == Mode::InParts && scheme.divides_kernel(b.options.batch, b.shards);
    let by_rows = !scheme.is_lazy && !divides_kernel;
    let own_label = format!("{label}{}", if mode == Mode::InParts { " split" } else { "" });
    let step = b.program.step(
        own_label,
        cost,
        Forward { x: x.buffer, weights: kernel, bias, addend: NONE, y },
        move |work, operands| {
            forward.forward(work, operands, epilogue.clamp_min());
        },
    );
    step.scratch(winograd.scratch()).mode(mode).by_outputs(shapes.window, x.buffer);
    step.in_units(scheme.step()[0]).allow_bands(by_rows);
    b.record(y, shapes.output, job.needs_backward(), move |b, dy| {
        emit_backward(b, job, &label, winograd, transposed, dy);
        Ok(())
    })
}

fn emit_backward(
    b: &mut Builder,
    job: Job,
    label: &str,
    winograd: Arc<Winograd>,
    transposed: BufferId,
    dy: BufferId,
) {
    let (scheme, dx) = (winograd.scheme, b.input_gradient(job.x));
    let x = job.learned.map_or(NONE, |_| b.saved(job.x));
    let mode = b.mode_for(scheme.cost());
    let mut addend = b.take_gradient(job.x);
    if mode == Mode::InParts && dx != NONE {
        let (cost, operands) = (
            Cost::per_image(job.x.layout.slots()),
            Unary { from: std::mem::replace(&mut addend, NONE), to: dx },
        );
        let step = b.program.step(
            format!("{label} start of input gradient"),
            cost,
            operands,
            |work, maps| {
                start_from(work.share(maps.from), work.share(maps.to));
            },
        );
        step.mode(mode);
    }
    let pass = |b: &mut Builder, du: BufferId| {
        let Cost { image, call } = scheme.cost();
        let (cost, operands) = (
            Cost { image: 2 * image, call: 3 * call },
            Backward { x, dy, transposed, du, addend, dx },
        );
        let rounds: &[_] = if mode == Mode::ByImage { &[None] } else { &[Some(0), Some(1)] };
        for &round in rounds {
            let backward = winograd.clone();
            let step = b.program.step(
                format!("{label} backward"),
                cost,
                operands,
                move |work, operands| {
                    backward.backward(work, operands, round);
                },
            );
            step.in_place(addend, dx).scratch(winograd.scratch()).mode(mode);
        }
    };
    if job.learned.is_none() {
        pass(b, NONE);
    }
    job.kernel_gradient(b, false, |b, dw| {
        if scheme.is_lazy {
            return pass(b, dw);
        }
        let (du, winograd) =
            (b.program.buffer(Storage::Sums, scheme.kernel_slots()), winograd.clone());
        pass(b, du);
        let operands = Unary { from: du, to: dw };
        let step = b.program.step(
            format!("{label} kernel gradient"),
            Cost::default(),
            operands,
            move |work, gradients| {
                winograd.finish(work, gradients.from, gradients.to);
            },
        );
        step.mode(Mode::AfterImages);
    });
    b.pass_back(job.name, job.x, dx);
}
