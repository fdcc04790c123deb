"""A host with nothing else in its heap, which repeats one thing for each number that it reads.

It takes an address, a module and the name of that thing. It prints a line after each lot.
"""

import gc
import sys

import numpy as np

import boardrun

FOUR = np.array([1, 2, 3, 4], np.float32)


def call(model):
    assert model.run(FOUR).outputs[0].tolist() == [1, 4, 9, 16]


def load(device, module):
    with device.load(module) as model:
        call(model)


def session(address, module):
    with boardrun.connect(address) as device:
        call(device.load(module))
        device.put(FOUR)  # the end of the session must free both


def repeat(action, *arguments):
    for line in sys.stdin:
        for _ in range(int(line)):
            action(*arguments)
        gc.collect()
        print(flush=True)


def main(address, module, what):
    if what == "sessions":
        return repeat(session, address, module)
    with boardrun.connect(address) as device:
        return repeat(load, device, module) if what == "loads" else repeat(call, device.load(module))


if __name__ == "__main__":
    main(*sys.argv[1:])
