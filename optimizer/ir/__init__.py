"""The graph, its tensors and sizes, what is known of each operator, and the way to and from protobuf."""
