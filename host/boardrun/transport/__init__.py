"""The way from an address to a session: the channel, the stream, and what the device says of itself."""
