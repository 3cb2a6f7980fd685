//! A scale and a shift of a convolution's output, such as batch norm with fixed statistics, taken
//! into its weights and its bias. They then cost nothing for each image.
//!
//! With `s = γ / deviation`, the convolution runs on `w′ = s w` and `b′ = s (b − mean) + β`, so:
//!
//! ```text
//! dw = s dw′    db = s db′    dβ = db′    dγ = (Σ w dw′ + (b − mean) db′) / deviation
//! ```

use super::Job;
use crate::graph::{Affine, Conv, Nonlinearity};
use crate::kernels::elementwise::{dot_columns, gate};
use crate::memory::{PANEL, PANEL_SLOTS, Slot, floats};
use crate::ops::normalizer::{Normalizer, value};
use crate::ops::scale;
use crate::program::{Builder, Cost, Mode, Storage, Work};

operands! {
    struct Fold { weights: Read, bias: Read, coefficients: Read, folded: Write, folded_bias: Write }
    /// `dw` goes from the folded kernel's gradient to the kernel's own.
    struct Unfold {
        weights: Read, bias: Read, coefficients: Read, folded_db: Read,
        dw: Update, db: Write, d_gamma: Write, d_beta: Write,
    }
}

/// One panel's scales.
fn scales(norm: Normalizer, coefficients: &[Slot], panel: usize) -> [Slot; PANEL_SLOTS] {
    let row = norm.affine(coefficients).scale;
    std::array::from_fn(|slot| row.get(panel * PANEL_SLOTS + slot).cloned().unwrap_or_default())
}

impl Job<'_> {
    pub(super) fn fold(&mut self, b: &mut Builder, conv: Conv, affine: Affine) {
        let norm = Normalizer::by_channel(self.shapes.output, Nonlinearity::NONE, affine);
        let coefficients = scale::coefficients(b, self.name, norm, affine);
        self.preparations += 1;
        let (panels, slots) =
            (self.shapes.output.pitch.div_ceil(PANEL), self.shapes.weight_slots());
        let (mode, storage) = self.next_derivation();
        let [folded, folded_bias] =
            [slots, panels * PANEL_SLOTS].map(|slots| b.program.buffer(storage, slots));
        let operands =
            Fold { weights: self.weights, bias: self.bias, coefficients, folded, folded_bias };
        let (label, cost) = (format!("{} folded batch norm", self.name), Cost::per_call(2 * slots));
        let step = b.program.step(label, cost, operands, move |work, operands| {
            let affine = norm.affine(operands.coefficients);
            for panel in work.part.range(panels) {
                let [from, to] = [operands.weights, operands.folded]
                    .map(|all| &all[panel * slots / panels..][..slots / panels]);
                gate(work.level, &scales(norm, operands.coefficients, panel), from, to);
                for map in panel * PANEL..(panel + 1) * PANEL {
                    let [centre, scale, shift, bias] =
                        [affine.centre, affine.scale, affine.shift, operands.bias]
                            .map(|row| value(row, map, 0.0));
                    floats(operands.folded_bias)[map].set(((bias - centre) * scale + shift) as f32);
                }
            }
        });
        step.mode(mode);
        (self.weights, self.bias, self.is_folded) = (folded, folded_bias, true);
        if !self.changes {
            return;
        }

        self.bias_gradient = b.program.buffer(Storage::Sums, panels * PANEL_SLOTS);
        let [dw, db, d_gamma, d_beta] = [self.learned, conv.bias, affine.weight, affine.bias]
            .map(|tensor| b.parameter_gradient(tensor, false));
        let (Fold { weights, bias, .. }, folded_db) = (operands, self.bias_gradient);
        let operands = Unfold { weights, bias, coefficients, folded_db, dw, db, d_gamma, d_beta };
        let label = format!("{} unfolded gradients", self.name);
        b.after_backward(move |b| {
            let step = b.program.step(label, cost, operands, move |work, operands| {
                (0..panels).for_each(|panel| unfold(work, norm, panel, slots / panels, operands));
            });
            step.mode(Mode::AfterImages);
        });
    }
}

fn unfold(work: &Work, norm: Normalizer, panel: usize, slots: usize, operands: Unfold<&[Slot]>) {
    let [weights, dw] = [operands.weights, operands.dw].map(|all| &all[panel * slots..][..slots]);
    let (factors, products): (_, [Slot; PANEL_SLOTS]) =
        (scales(norm, operands.coefficients, panel), Default::default());
    dot_columns(work.level, weights, dw, &products);
    gate(work.level, &factors, dw, dw);
    let (centres, inverses) =
        (norm.affine(operands.coefficients).centre, norm.inverse_deviations(operands.coefficients));
    for (lane, map) in (panel * PANEL..(panel + 1) * PANEL).enumerate() {
        let [bias, centre, inverse, db] =
            [operands.bias, centres, inverses, operands.folded_db].map(|row| value(row, map, 0.0));
        let set = |row: &[Slot], to: f64| floats(row).get(map).map(|cell| cell.set(to as f32));
        set(operands.db, value(&factors, lane, 0.0) * db);
        set(operands.d_gamma, (value(&products, lane, 0.0) + (bias - centre) * db) * inverse);
        set(operands.d_beta, db);
    }
}
