"""The search for the compile flags with which a model is cheapest."""
