"""Sensors, in the forms that boards' kernels show them."""

import pytest

from boardrun_agent.counters.readings import busy_seconds, take_readings
from boardrun_agent.util import cpu

ZONE, HWMON = "/sys/class/thermal/thermal_zone", "/sys/class/hwmon/hwmon"
CLOCK = "/sys/devices/system/cpu/cpu0/cpufreq"
PI_4 = "/sys/devices/platform/soc/soc:firmware/get_throttled"
PI_5 = "/sys/devices/platform/soc@107c000000/soc@107c000000:firmware/get_throttled"
ALARM = {f"{HWMON}0/name": "cpu_thermal\n", f"{HWMON}2/name": "rpi_volt\n", f"{HWMON}2/in0_lcrit_alarm": "0\n"}
BRAKE = "/sys/class/thermal/cooling_device0"


@pytest.mark.parametrize(
    ("files", "throttled"),
    [
        ({PI_4: "50005\n"}, True),
        ({PI_5: "80008\n"}, True),
        ({PI_5: "10001\n"}, True),  # under-voltage alone
        ({PI_5: "f0000\n"}, False),  # only in the past
        ({PI_5: "error\n"}, None),
        (ALARM, False),
        (ALARM | {f"{HWMON}2/in0_lcrit_alarm": "1\n"}, True),
        (ALARM | {f"{HWMON}2/device/../get_throttled": "4\n"}, True),  # a firmware node of any other name
        ({f"{HWMON}0/name": "ina3221\n", f"{HWMON}0/in0_lcrit_alarm": "1\n"}, None),
        ({f"{BRAKE}/type": "cpufreq-cpu0\n"}, None),
    ],
)
def test_throttling(files, throttled):
    assert take_readings(files.get, [0]).throttled is throttled


@pytest.mark.parametrize(
    ("kind", "text"),
    [("gpu", odd) for odd in (None, "", "N/A\n", "-256000\n", "0\n", "2147483647\n", "9" * 400, "90000x\n", "45\n")]
    + [("PMIC-Die", "100000\n")],
)
def test_an_odd_zone_is_left_out_and_hides_no_other(kind, text):
    files = {f"{ZONE}0/type": f"{kind}\n", f"{ZONE}0/temp": text}
    assert take_readings(files.get, [0]).celsius is None
    files |= {f"{ZONE}3/type": "cpu\n", f"{ZONE}3/temp": "-5250\n"}
    assert take_readings(files.get, [0]).celsius == -5.25


@pytest.mark.parametrize("text", [None, "", "<unknown>\n", "0\n", "4294967295\n"])
def test_an_odd_clock(text, monkeypatch):
    files = {f"{CLOCK}/scaling_cur_freq": text, f"{CLOCK}/scaling_governor": "ondemand\n"}
    assert take_readings(files.get, [0])[:2] == ("ondemand", None)
    monkeypatch.setattr(cpu, "read_text", lambda _: text)
    monkeypatch.setattr(cpu, "cpuinfo", lambda _: ["unknown"])
    assert cpu.clock_hertz() is None


@pytest.mark.parametrize(
    "text", ["", "cpu 1 2\n", "cpu0 ", "rpi_volt", "cpufreq", "nan", "1e+99", "²", "9" * 5000], ids=lambda t: t[:8]
)
def test_nonsense_in_every_file(text):
    readings = take_readings(lambda _: text, [])
    assert (readings.hertz, readings.celsius, readings.load, readings.throttled) == (None,) * 4
    assert busy_seconds(lambda _: text) is None
