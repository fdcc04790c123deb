"""One client's time on the device: its batches, models and memory."""
