//! Moves max-pooling before a monotonic activation, so that only the winners are activated.
//!
//! It goes before batch norm's scaling too, since the sign of γ says which value will win before
//! the statistics are known.

use super::merge_pairs;
use crate::graph::{Conv, Graph, Op, Pool, PoolMode};

pub fn run(graph: &mut Graph) {
    merge_pairs(graph, |producer, reader| match (&mut producer.op, &reader.op) {
        (
            Op::Conv(Conv { pool: own @ None, .. }) | Op::BatchNorm { pool: own @ None, .. },
            &Op::Pool(Pool { window, mode: PoolMode::Max, .. }),
        ) if producer.activation.properties().monotonic => {
            *own = Some(window);
            true
        }
        _ => false,
    });
}
