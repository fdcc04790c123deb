"""One process for each loaded model, because bad input crashes IREE and a call cannot be cancelled.

    agent (pool.py) -- starts --> template (template.py) -- forks --> worker (serve.py)

The template has imported the engine ahead of need, so a new worker costs a fork. No import is left
running in the background to disturb a measurement.
"""
