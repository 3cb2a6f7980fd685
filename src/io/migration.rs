//! Brings the description in an older model file up to the present format.

use serde_json::{Map, Value};

/// Rewrites a description of any earlier `format`.
pub(super) fn migrate(format: u32, description: &mut Map<String, Value>) {
    if format < 2 {
        // Format 1 kept the metadata beside the rest, and had only the default losses. The
        // options that its layers lack have defaults in `Layer`, as old pickles need too.
        let keys = ["classes", "target_shape", "preparation", "history", "frozen"];
        let metadata = keys.into_iter().filter_map(|key| description.remove_entry(key)).collect();
        description.insert("metadata".into(), Value::Object(metadata));
    }
}
