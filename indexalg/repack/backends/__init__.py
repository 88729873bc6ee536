"""How each kind of array is moved: on the host, by torch's strides, in a graph, or in chunks."""
