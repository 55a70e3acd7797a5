"""Models in and out: files, protobuf messages and external data."""
