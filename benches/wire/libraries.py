"""What each client library adds to the generated stub that it wraps."""

import statistics
import sys

from .rig import HOT, LOAD_CORE, ROOT, limiterd, show

MOST = 1.2
CALLS, WARM_UP, PAIRS = 500, 40, 60


def libraries() -> None:
    """the median of one call at a time, in short runs that take turns with the bare stub's"""
    sys.path.append(str(ROOT / "tests/interop"))
    from drivers import DRIVERS, driver

    for language, (command, _) in DRIVERS.items():
        line = command.replace("target/debug", "target/release")
        with (
            limiterd(HOT) as daemon,
            driver(["taskset", "-c", LOAD_CORE, "bash", "-c", line]) as it,
        ):
            it.ask(do="connect", address=daemon.address, fail_open=False)
            pairs = [
                [it.ask(do="time", bare=bare, calls=CALLS)["us"] for bare in (True, False)]
                for _ in range(WARM_UP + PAIRS)
            ][WARM_UP:]
        show(f"{language}: the stub", [stub for stub, _ in pairs], "µs")
        show(f"{language}: the library", [library for _, library in pairs], "µs")
        ratio = statistics.median(library / stub for stub, library in pairs)
        print(f"  {language}: {ratio:.2f} times{'' if ratio <= MOST else f', over {MOST}'}")


BENCHMARKS = (libraries,)
