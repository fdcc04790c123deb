"""What a program holds: a device, its models and its memory, and the stream that carries their calls."""
