"""TFLite models, and the repairs that their converter needs."""
