"""Stand-ins for timm's weights, so that tests need no download."""

from safetensors.numpy import save_file


def write_weights(network, path, cnn=None):
    """Write a ready network's weights, by default random, under timm's keys, and return them."""
    state = (cnn or network(seed=1)).state_dict()
    keys = network.body().timm_keys(state)
    save_file({theirs: state[ours] for ours, theirs in keys.items()}, path)
    return state
