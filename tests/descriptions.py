"""Short ways to write a layer's description, with every key that `Layer.to_dict` gives."""


def input_layer(size, channels=1, normalize=None):
    return {"kind": "input", "size": list(size), "channels": channels, "normalize": normalize}


def as_padding(padding):
    """ "same", [rows, columns], or [[top, bottom], [left, right]] if the two ends differ."""
    if padding == "same":
        return padding
    ends = [[cells, cells] if isinstance(cells, int) else list(cells) for cells in padding]
    return [before for before, _ in ends] if all(a == b for a, b in ends) else ends


def conv(
    maps,
    kernel,
    activation,
    stride=(1, 1),
    padding=(0, 0),
    groups=1,
    batch_norm=False,
    dilation=(1, 1),
    bias=True,
):
    return {
        "kind": "conv",
        "maps": maps,
        "kernel": list(kernel),
        "activation": activation,
        "stride": list(stride),
        "padding": as_padding(padding),
        "dilation": list(dilation),
        "groups": groups,
        "batch_norm": batch_norm,
        "bias": bias,
    }


def transposed_conv(*arguments, output_padding=(0, 0), **options):
    own = {"kind": "transposed_conv", "output_padding": list(output_padding)}
    return conv(*arguments, **options) | own


def samp(size, mode, stride=None, padding=(0, 0), count_padding=True):
    window = {"size": list(size), "stride": list(stride or size), "padding": as_padding(padding)}
    return {"kind": "samp", "mode": mode, "count_padding": count_padding} | window


def global_samp(mode):
    return {"kind": "global_samp", "mode": mode}


def upsample(scale, mode, align_corners=False):
    return {"kind": "upsample", "scale": list(scale), "mode": mode, "align_corners": align_corners}


def pad(padding, mode="zeros"):
    return {"kind": "pad", "padding": [list(ends) for ends in padding], "mode": mode}


def dense(units, activation, batch_norm=False, bias=True):
    options = {"activation": activation, "batch_norm": batch_norm, "bias": bias}
    return {"kind": "dense", "units": units} | options


def activation(name, slope=None):
    return {"kind": "activation", "activation": name, "slope": slope}


def norm(kind, activation="linear", groups=1, eps=1e-5, momentum=0.1, affine=True):
    options = {"groups": groups, "eps": eps, "momentum": momentum, "affine": affine}
    return {"kind": "norm", "norm": kind, "activation": activation} | options


def scale(initial=1.0, bias=False, learned=True):
    return {"kind": "scale", "initial": initial, "bias": bias, "learned": learned}


def dropout(rate, per="value"):
    return {"kind": "dropout", "rate": rate, "per": per}


def channel_slice(start, stop):
    return {"kind": "slice", "start": start, "stop": stop}


def shuffle(groups):
    return {"kind": "shuffle", "groups": groups}


def reshape(size, channels):
    return {"kind": "reshape", "size": list(size), "channels": channels}


def concat(*inputs):
    return {"kind": "concat", "inputs": list(inputs)}


def add(*inputs, activation="linear"):
    return {"kind": "add", "activation": activation, "inputs": list(inputs)}


def multiply(*inputs):
    return {"kind": "multiply", "inputs": list(inputs)}


def residual(body, shortcut, activation):
    return {"kind": "residual", "body": body, "shortcut": shortcut, "activation": activation}


def output(outputs, activation):
    return {"kind": "output", "outputs": outputs, "activation": activation, "initial_bias": None}


def pixel_output(classes):
    return {"kind": "pixel_output", "classes": classes}
