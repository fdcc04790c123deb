"""What a program holds: a device, its models and its memory."""
