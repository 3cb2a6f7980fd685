use serde_json::{Value, json};

use super::*;
use crate::graph::{Activation, Op};
use crate::network::Network;

fn conv() -> Value {
    json!({"kind": "conv", "maps": 4, "kernel": [3, 3], "activation": "linear", "stride": [1, 1],
        "padding": [0, 0], "groups": 1, "batch_norm": true})
}

fn activation(name: &str) -> Value {
    json!({"kind": "activation", "activation": name, "slope": null})
}

fn max_pool() -> Value {
    json!({"kind": "samp", "size": [2, 2], "mode": "max", "stride": [2, 2], "padding": [0, 0]})
}

/// The nodes that are left, after the input.
fn optimized(layers: &[Value], training: bool) -> Vec<Node> {
    let input = json!({"kind": "input", "size": [9, 9], "channels": 1, "normalize": null});
    let layers = serde_json::from_value(json!([&[input], layers].concat())).unwrap();
    let mut graph = Network::new(layers).unwrap().graph().clone();
    let learning = vec![training; graph.outputs.len()];
    graph.outputs.drain(..learning.len() - 1);
    optimize(&mut graph, &Mode { training, fixed_statistics: false, learning: &learning });
    graph.nodes.split_off(1)
}

#[test]
fn a_whole_block_becomes_one_trimmed_convolution_for_prediction() {
    let dropout = json!({"kind": "dropout", "rate": 0.5});
    for tail in [[activation("relu"), max_pool()], [max_pool(), activation("relu")]] {
        let nodes = optimized(&[&[conv(), dropout.clone()], &tail[..]].concat(), false);
        let [Node { op: Op::Conv(conv), activation, .. }] = nodes[..] else { panic!("{nodes:?}") };
        assert!(conv.folded.is_some() && conv.pool.is_some());
        assert_eq!((conv.window.output_size(), activation.kind), ([6, 6], Activation::Relu));
    }
}

#[test]
fn live_statistics_see_every_output() {
    let nodes = optimized(&[conv(), activation("relu"), max_pool()], true);
    assert!(matches!(nodes[1].op, Op::BatchNorm { pool: Some(_), .. }));
    assert_eq!((nodes.len(), nodes[0].shape.size()), (2, [7, 7]));
}

#[test]
fn pooling_stays_after_an_activation_that_is_not_monotonic() {
    let falling = json!({"kind": "activation", "activation": "leaky_relu", "slope": -0.5});
    for layer in
        ["silu", "gelu", "gelu_tanh", "hardswish"].map(activation).into_iter().chain([falling])
    {
        let nodes = optimized(&[conv(), layer, max_pool()], false);
        assert!(matches!(nodes[1].op, Op::Pool(_)), "{nodes:?}");
    }
}

#[test]
fn a_value_with_two_readers_is_not_fused_away() {
    let sum = json!({"kind": "add", "activation": "linear", "inputs": [1, 2]});
    let nodes = optimized(&[conv(), activation("relu"), sum], false);
    assert!(nodes[0].activation.is_none() && nodes[2].inputs == [1, 2]);
}
