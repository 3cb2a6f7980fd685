"""An immutable snapshot of a model, and all that can be done with it without changing it.

| Job | Modules |
| --- | --- |
| The model | `snapshot`, its `structure`, and the `model_file` |
| Reading images | `inputs` as one stack, `full_size` at their own sizes, by a `preparation` |
| Reading labels too | `samples`, which gives a `labelled` stack or `paired` images |
| Prediction | `prediction`, and for large images `tiled`, by a `tiling` from the `geometry` |
"""
