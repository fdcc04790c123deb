"""How a format gives up describing an operator as a quantized layer."""


class DeclinedError(Exception):
    """An operator cannot be said rightly as a layer of ours, so it stays with IREE."""


def require(condition: object) -> None:
    if not condition:
        raise DeclinedError
