"""What a seed stands for."""

import gc
import logging
import warnings
from functools import cache
from unittest.mock import patch

from qd.ops import dispatch
from tests.simulation.crashes import Crashes
from tests.simulation.pressure import Pressure
from tests.simulation.takeovers import Takeovers


class Failure(AssertionError):
    pass


def kind_of(seed):
    return {8: Pressure, 9: Takeovers}.get(seed % 10, Crashes)


def simulate(seed):
    """Return the finished simulation, or raise a Failure that names the seed."""
    simulation = kind_of(seed)(seed)
    logging.disable()
    gc.disable()  # Nearly all that a life makes is garbage once it ends, so earlier looks are wasted.
    try:
        # For one seed only, since the table holds the functions in which tests plant bugs.
        with patch.object(dispatch, "operations", cache(dispatch.operations)):
            simulation.run()
    except Exception as error:
        again = f"replay it with: python -m tests.simulation --seed {seed}"
        raise Failure(f"seed {seed} failed: {type(error).__name__}: {error}\n{again}") from error
    finally:
        logging.disable(logging.NOTSET)
        gc.enable()
    return simulation


def summarise(seed):
    """For a soak, perhaps in another process."""
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # A crash leaves work undone.
    simulation = simulate(seed)
    return seed, simulation.counts, simulation.digest
