//! Lets training move on from weights that others are reading, without copying them.
//!
//! A step writes every tensor that learns, and no other ever changes. So it can write into the
//! buffer of the weights before last, once nobody reads those.

use std::sync::Arc;

use super::paging::copy_of;
use crate::Result;
use crate::memory::Buffer;
use crate::network::Model;
use crate::runtime::Watch;

#[derive(Default)]
pub(super) struct DoubleBuffer {
    /// The weights that the last epoch left. While they are held here, nothing can change them.
    latest: Option<Arc<Buffer>>,
    /// Earlier weights, which differ from the present ones only in what each step writes.
    spare: Option<Arc<Buffer>>,
}

impl DoubleBuffer {
    /// Ends an epoch.
    pub fn pause(&mut self, model: &Model) {
        self.latest = Some(model.parameters.clone());
    }

    /// Begins an epoch, and returns whether it goes on with the last one's plan and weights.
    pub fn resume(&mut self, model: &Model, is_same_plan: bool) -> bool {
        let latest = self.latest.take().filter(|_| is_same_plan);
        let continues = latest.is_some_and(|latest| Arc::ptr_eq(&latest, &model.parameters));
        self.spare = self.spare.take().filter(|_| continues);
        continues
    }

    /// If others share the model's weights, gives it a buffer of its own, and returns the weights
    /// that the step must start from. If it is interrupted, the model is as it was.
    pub fn swap(&mut self, model: &mut Model, watch: &Watch) -> Result<Option<&Buffer>> {
        if Arc::get_mut(&mut model.parameters).is_some() {
            return Ok(None);
        }
        let own = match self.spare.take().and_then(Arc::into_inner) {
            Some(spare) => spare,
            None => copy_of(&model.parameters, watch)?,
        };
        Ok(Some(self.spare.insert(std::mem::replace(&mut model.parameters, Arc::new(own)))))
    }
}
