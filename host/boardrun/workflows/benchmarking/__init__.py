"""`boardrun.bench`: models by devices, in several variants."""
