"""The CPU time of `boardrun verify --data` on 10,000 digits, in all its processes. It runs only on Linux.

Usage: data_sets.py [OTHER_CHECKOUT]

With the folder of another checkout of boardrun, it also times that one on the .npz file, once.
"""

import ctypes
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from harness import TESTS, print_table
from PIL import Image

sys.path.insert(0, str(TESTS.parent / "examples"))
import mnist

ROUNDS = 3
PR_SET_CHILD_SUBREAPER = 36
FRAMEWORK = "onnxruntime alone, one sample at a time"
FRAMEWORK_PROGRAM = """
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("digits.onnx", options)
data = numpy.load("digits.npz")
classes = [session.run(None, {"image": image[None]})[0].argmax() for image in data["image"]]
print(f"{numpy.mean(classes == data['label']):.2%}")
"""


def write_digits(folder):
    """Saves the model of the demo, and each of its 5,000 digits twice, in every form."""
    training, held_out = mnist.load_digits()
    mnist.export(mnist.train(training), folder)
    images = np.concatenate([training.images, held_out.images] * 2)
    labels = np.concatenate([training.labels, held_out.labels] * 2)
    pixels = np.rint(images * 255).astype(np.uint8)
    np.savez(folder / "digits.npz", image=images, label=labels)
    np.savez(folder / "one.npz", image=images[:1], label=labels[:1])
    np.savetxt(folder / "digits.csv", np.column_stack([labels, pixels.reshape(len(labels), -1)]), "%d", ",")
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (folder / f"digits/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"digits/{label}/{number}.png")


def cpu_seconds(command, folder, checkout):
    """Returns the CPU time of the command and all that it started, and what it printed."""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    if checkout:
        environment["PYTHONPATH"] = os.pathsep.join(str(checkout / each) for each in ("host", "proto", "device_agent"))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True).stdout
    with suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, printed


def verify(*options):
    return [sys.executable, "-m", "boardrun", "verify", "digits.onnx", "-d", "local", *options]


def main():
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that an orphan's time counts too
    of_one = verify("--data=one.npz", "--labels=label")
    of_archive = verify("--data=digits.npz", "--labels=label")
    cases = {
        FRAMEWORK: ([sys.executable, "-c", FRAMEWORK_PROGRAM], None),
        "`verify`, one digit": (of_one, None),
        "`verify`, a .npz file": (of_archive, None),
        "`verify`, a CSV file": (verify("--data=digits.csv", "--labels=first", "--std=255"), None),
        "`verify`, folders of PNG files": (verify("--data=digits", "--std=255"), None),
    }
    if sys.argv[1:]:
        cases["`verify` of the other checkout, a .npz file"] = of_archive, Path(sys.argv[1]).resolve()
    times = {name: [] for name in cases}
    with tempfile.TemporaryDirectory() as folder:
        write_digits(Path(folder))
        for checkout in {checkout for _, checkout in cases.values()}:
            cpu_seconds(of_one, folder, checkout)  # fills the module cache
        _, accuracy = cpu_seconds(cases[FRAMEWORK][0], folder, None)
        for _ in range(ROUNDS):
            for name, (command, checkout) in cases.items():
                if checkout and times[name]:
                    continue
                seconds, printed = cpu_seconds(command, folder, checkout)
                assert command is of_one or accuracy.strip() in printed, printed
                times[name].append(seconds)
    medians = {name: statistics.median(own) for name, own in times.items()}
    rows = [(name, seconds, seconds / medians[FRAMEWORK]) for name, seconds in medians.items()]
    print_table(("Case", "CPU time (s)", "Against onnxruntime alone"), rows)


if __name__ == "__main__":
    main()
