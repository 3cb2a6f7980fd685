//! Brings the description in an older model file up to the present format.

use serde_json::{Map, Value, json};

/// Rewrites a description of any earlier `format`.
pub(super) fn migrate(format: u32, description: &mut Map<String, Value>) {
    if format < 2 {
        from_format_1(description);
    }
}

/// The options that its layers lack have defaults in `Layer`, which old pickles need too.
fn from_format_1(description: &mut Map<String, Value>) {
    let keys = ["classes", "target_shape", "preparation", "history"];
    let mut metadata: Map<_, _> =
        keys.into_iter().filter_map(|key| description.remove_entry(key)).collect();
    let last = description.get("layers").and_then(|layers| layers.as_array()?.last());
    let is_softmax = last.is_some_and(|layer| layer["activation"] == "softmax");
    let loss = json!(if is_softmax { "cross_entropy" } else { "squared_error" });

    // Only a checkpoint kept the frozen layers, and its run had no choice of loss.
    let mut training = description.get_mut("training").and_then(Value::as_object_mut);
    let frozen = training.as_mut().and_then(|training| training.remove("frozen"));
    metadata.insert("frozen".into(), frozen.unwrap_or(json!([])));
    if let Some(run) =
        training.and_then(|training| training.get_mut("run")?.get_mut("of")?.as_object_mut())
    {
        run.insert("loss".into(), loss.clone());
    }
    description.insert("loss".into(), loss);
    description.insert("metadata".into(), metadata.into());
}
