"""Lets a core compute the sums of four pixels with three multiplications, or of three with two.

A sum needs fewer than the 32 bits of its register. So the inputs of neighbouring pixels are woven into strands, which
are multiplied by the weights in their place. With 8 bits between them:

    strand0 = input0 + 256 * input1         total0 = sum0 + 256 * sum1
    strand1 = input1 + 256 * input2         total1 = sum1 + 256 * sum2
    strand2 = input2 + 256 * input3         total2 = sum2 + 256 * sum3

Then total0 - 256 * total1 + 256 ** 2 * total2 is sum0 + 256 ** 3 * sum3. Its lower 24 bits are sum0, and each total
gives the next sum. All of this holds modulo 2 ** 32, so it is exact if every sum fits in 24 bits.
"""

from dataclasses import dataclass

import numpy as np

from boardrun.tensors.arrays import Array


@dataclass(frozen=True)
class Weave:
    pixels: int
    bits: int  # by which a strand's second input is shifted. pixels * bits is at least 32.

    @property
    def strands(self) -> int:
        return self.pixels - 1

    @property
    def strand_bytes(self) -> int:
        return 2 if self.bits == 8 else 4

    def fits(self, weights: Array) -> bool:
        """Returns whether the sums can be told apart, for any inputs. The weights are by channel and depth."""
        return largest_product(weights) < 1 << (31 - self.bits)

    def starts(self, weights: Array) -> Array:
        """Returns each channel's first total. A strand's first input is 128 too high, so that it is not negative."""
        return np.asarray(-128 * weights.sum(axis=1, dtype=np.int64))


FOUR_PIXELS = Weave(4, 8)
THREE_PIXELS = Weave(3, 11)


def largest_product(weights: Array) -> int:
    """Returns a bound on the size of any channel's sum of weights times int8 inputs."""
    return 128 * int(np.abs(weights.astype(np.int64)).sum(axis=1).max())
