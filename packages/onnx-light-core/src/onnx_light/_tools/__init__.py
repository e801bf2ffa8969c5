"""What the commands and the public tool modules are made of."""
