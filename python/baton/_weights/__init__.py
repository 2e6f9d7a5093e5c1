"""One copy of a model's weights for any number of processes."""
