"""A matrix product whose batches broadcast, as in NumPy."""

from typing import Any

from boardrun.kernels.mlir.kernel import KernelWriter, Tensor


def matrix_product(kernel: KernelWriter, first: Tensor, second: Tensor) -> Tensor:
    def stretched(x: Tensor) -> Any:
        shape = [*batch, *x.shape[-2:]]
        return x if x.shape == shape else kernel.compute(shape, lambda *at: x.broadcast(at, shape))

    second = kernel.fitted(second, [*second.shape[:-2], first.shape[-1], second.shape[-1]])
    batch = kernel.common_shape(first.shape[:-2], second.shape[:-2])
    a, b = stretched(first), stretched(second)
    return kernel.total(
        [*batch, a.shape[-2], b.shape[-1]], a.shape[-1], lambda *at: a[*at[:-2], at[-1]] * b[*at[:-3], at[-1], at[-2]]
    )
