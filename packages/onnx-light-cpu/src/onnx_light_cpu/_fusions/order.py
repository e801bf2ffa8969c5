"""When each family of rewrites runs. The core simplifies at 100 and at 900."""

STORED = 50  # float16 weights are kept from being folded into float
WIDEN = 150  # float16 is computed in float
CANONICAL = 200  # what exporters spell out becomes the standard operator
ATTENTION = 300
QUANTIZED = 350
LINEAR = 400  # products with constant weights take in what follows them
LAYOUT = 500  # convolutions become channels-last
EPILOGUE = 550  # and take in what follows them
MERGE = 600  # products of one input become one step
CHAIN = 800  # the element-wise nodes that are left
