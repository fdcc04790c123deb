"""Putting the agent on a board through its shell, starting it, and taking it away.

Everything lives in one folder on the board:

    agent-HASH/   a bundle: the agent and its wheels
    store/        modules and parameter files
    service/      the token and certificate of `deploy --service`
"""
