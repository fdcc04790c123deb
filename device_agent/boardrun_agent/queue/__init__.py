"""Who holds the device, and who waits for it."""
