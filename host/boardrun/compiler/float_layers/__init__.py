"""Gives a module's float layers to boardrun's own kernels, at the stage where every format has become linalg.

Only helper processes import this package.
"""
