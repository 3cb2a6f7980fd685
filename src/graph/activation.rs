//! Activations, and what the compiler may assume of each.

use serde::{Deserialize, Serialize};

/// The function that follows a layer's weighted sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// `1 / (1 + exp(−x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// `x` above zero, and below it `0.01 x` unless the layer gives another slope.
    LeakyRelu,
    /// `min(max(x, 0), 6)`.
    Relu6,
    /// `x` above zero, and `exp(x) − 1` below it.
    Elu,
    /// `x × sigmoid(x)`.
    Silu,
    /// `x × Φ(x)`, where Φ is the normal distribution.
    Gelu,
    /// GELU's approximation through tanh.
    GeluTanh,
    /// `relu6(x + 3) / 6`.
    Hardsigmoid,
    /// `x × hardsigmoid(x)`.
    Hardswish,
    /// `x`.
    Linear,
    /// Probabilities over the channels. Last layers only.
    Softmax,
}

/// An activation that works value by value, with its parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nonlinearity {
    pub kind: Activation,
    /// A leaky ReLU's slope below zero.
    pub slope: f32,
}

/// What an activation declares of itself.
pub struct Properties {
    /// It never reverses the order of two inputs, so max-pooling may go before it.
    pub monotonic: bool,
    /// Its slope follows from its output, so the backward pass need not keep its input.
    pub differentiable_from_output: bool,
    /// It discards about half of its input, which starting weights make up for.
    pub rectifies: bool,
    /// Cycles for one slot.
    pub cycles: usize,
}

impl From<Activation> for Nonlinearity {
    fn from(kind: Activation) -> Self {
        Self { kind, slope: 0.01 }
    }
}

impl Nonlinearity {
    pub const NONE: Self = Self { kind: Activation::Linear, slope: 0.01 };

    pub fn is_none(self) -> bool {
        self.kind == Activation::Linear
    }

    #[inline(always)]
    pub fn properties(self) -> Properties {
        use Activation::*;
        let keeps_sign = self.slope >= 0.0;
        let (monotonic, differentiable_from_output, rectifies, cycles) = match self.kind {
            Linear | Hardsigmoid => (true, true, false, 2),
            Sigmoid | Tanh => (true, true, false, 6),
            Relu | Relu6 => (true, true, true, 2),
            LeakyRelu => (keeps_sign, keeps_sign, true, 2),
            Elu => (true, true, true, 6),
            Hardswish => (false, false, true, 2),
            Silu | Gelu | GeluTanh => (false, false, true, 6),
            Softmax => (false, false, false, 12),
        };
        Properties { monotonic, differentiable_from_output, rectifies, cycles }
    }
}
