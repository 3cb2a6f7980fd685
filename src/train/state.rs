//! The optimiser's moments and the counters, and their form in a checkpoint.

use serde::{Deserialize, Serialize};

use super::paging::touch;
use crate::Result;
use crate::compile::Plan;
use crate::error::invalid;
use crate::io::Attachment;
use crate::memory::{Buffer, LANES};
use crate::network::Network;
use crate::program::mix;
use crate::runtime::Watch;

/// All that carries from one step to the next, besides the model.
pub(super) struct TrainerState {
    pub counters: Counters,
    /// Laid out like the parameters.
    pub moments: Vec<Buffer>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Counters {
    seed: u64,
    /// Epochs begun, over all runs.
    pub epochs: u64,
    /// Steps behind each tensor's moments.
    pub steps: Vec<u64>,
    moments: usize,
}

impl TrainerState {
    pub fn new(seed: u64) -> Self {
        Self {
            counters: Counters { seed, epochs: 0, steps: Vec::new(), moments: 0 },
            moments: Vec::new(),
        }
    }

    /// The root of the next epoch's random draws.
    pub fn key(&self) -> u64 {
        mix(self.counters.seed, self.counters.epochs)
    }

    /// Starts afresh, unless it already has so many moments for the plan's network.
    pub fn prepare(&mut self, plan: &Plan, moments: usize, watch: &Watch) -> Result<()> {
        let network = &plan.network;
        let tensors = network.tensors().len();
        let fits = |moment: &Buffer| moment.values().len() == network.slots() * LANES;
        if self.moments.len() != moments
            || self.counters.steps.len() != tensors
            || !self.moments.iter().all(fits)
        {
            let mut fresh = new_moments(network, moments)?;
            for moment in &mut fresh {
                for slots in plan.learned().map(|tensor| network.tensors()[tensor].slots()) {
                    touch(&mut moment.values_mut()[slots.start * LANES..slots.end * LANES], watch)?;
                }
            }
            (self.moments, self.counters.steps) = (fresh, vec![0; tensors]);
        }
        Ok(())
    }

    pub fn export(&self, network: &Network) -> Result<Attachment> {
        let counters = Counters { moments: self.moments.len(), ..self.counters.clone() };
        let mut arrays = Vec::new();
        for (index, moment) in self.moments.iter().enumerate() {
            for tensor in network.tensors().iter().filter(|tensor| tensor.learned) {
                arrays.push((
                    format!("moment{index}/{}", tensor.name),
                    tensor.read(moment.values())?,
                ));
            }
        }
        Ok(Attachment { info: serde_json::to_value(counters).expect("plain numbers"), arrays })
    }

    pub fn import(network: &Network, state: &Attachment) -> Result<Self> {
        let unfit = || invalid!("the checkpoint's optimiser state does not fit its network");
        let counters = Counters::deserialize(&state.info).map_err(|_| unfit())?;
        let mut moments = new_moments(network, counters.moments.min(3))?;
        for (index, moment) in moments.iter_mut().enumerate() {
            for tensor in network.tensors().iter().filter(|tensor| tensor.learned) {
                let name = format!("moment{index}/{}", tensor.name);
                let found = state
                    .arrays
                    .iter()
                    .find(|(key, array)| *key == name && array.shape() == tensor.shape);
                tensor.write(found.ok_or_else(unfit)?.1.view(), moment.values_mut());
            }
        }
        Ok(Self { counters, moments })
    }
}

fn new_moments(network: &Network, count: usize) -> Result<Vec<Buffer>> {
    (0..count).map(|_| Buffer::zeroed(network.slots(), "the optimiser's moments")).collect()
}
