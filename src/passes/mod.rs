//! Rewrites from graph to graph that leave its outputs as they are, and make them cheaper.

mod fold_batch_norm;
mod fuse_activations;
mod fuse_residuals;
mod pool_first;
mod prune;
mod trim;

use crate::graph::{Graph, Node};

/// What the rewrites may assume.
pub struct Mode<'a> {
    /// Whether dropout acts.
    pub training: bool,
    /// Whether batch norms keep to their running statistics, even in layers that learn.
    pub fixed_statistics: bool,
    /// For each top-level layer, whether it learns. Empty if none does.
    pub learning: &'a [bool],
}

impl Mode<'_> {
    fn learns(&self, node: &Node) -> bool {
        self.learning.get(node.layer) == Some(&true)
    }
}

/// Runs every pass, in order.
pub fn optimize(graph: &mut Graph, mode: &Mode) {
    prune::run(graph, mode);
    fold_batch_norm::run(graph, mode);
    fuse_activations::run(graph);
    trim::run(graph);
    pool_first::run(graph);
    // For an activation that was written after the pooling.
    fuse_activations::run(graph);
    fuse_residuals::run(graph);
}

/// Offers each node to the last of those that it reads, if nothing else reads that.
///
/// `absorb(producer, reader)` returns whether it has made the producer do the work of both.
fn merge_pairs(graph: &mut Graph, mut absorb: impl FnMut(&mut Node, &Node) -> bool) {
    let readers = graph.readers();
    let (mut nodes, mut new_ids) = (Vec::<Node>::new(), Vec::new());
    for mut node in std::mem::take(&mut graph.nodes) {
        let last = node.inputs.iter().max_by_key(|&&input| new_ids[input]);
        let producer = last.filter(|&&input| readers[input] == 1).map(|&input| new_ids[input]);
        node.inputs.iter_mut().for_each(|input| *input = new_ids[*input]);
        if let Some(producer) = producer
            && absorb(&mut nodes[producer], &node)
        {
            nodes[producer].shape = node.shape;
            new_ids.push(producer);
        } else {
            new_ids.push(nodes.len());
            nodes.push(node);
        }
    }
    graph.outputs.iter_mut().for_each(|output| *output = new_ids[*output]);
    graph.nodes = nodes;
}

#[cfg(test)]
mod tests;
