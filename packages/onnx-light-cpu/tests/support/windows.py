"""Random window attributes, for convolutions and pools."""


def window(pick, spatial, *, pads_below_kernel=False):
    kernel = [pick.choice([1, 2, 3, 3, 5]) for _ in range(spatial)]
    attributes = {
        "strides": [pick.choice([1, 1, 2, 3]) for _ in kernel],
        "dilations": [pick.choice([1, 1, 2]) for _ in kernel],
    }
    if pick.random() < 0.25:
        attributes["auto_pad"] = pick.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attributes["pads"] = [pick.randrange(size if pads_below_kernel else 4) for size in kernel * 2]
    sizes = [
        (size - 1) * step + pick.choice([2, 3, 8, 21])
        for size, step in zip(kernel, attributes["dilations"], strict=True)
    ]
    return kernel, sizes, attributes
