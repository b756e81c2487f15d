"""The progress bar."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import jax

_QUIET_SECONDS = 2.0  # a shorter run shows no bar unless asked


@contextlib.contextmanager
def bar(wanted: bool | None, total: float, unit: str) -> Iterator[Callable[..., None] | None]:
    """Yields `show(done, **figures)`, or None. By default only a terminal or notebook has a bar."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if wanted is None else wanted) or jax.process_index():
        yield None
        return
    from tqdm.auto import tqdm  # slow to import

    layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} {unit} [{elapsed}<{remaining}{postfix}]"
    delay = 0 if wanted else _QUIET_SECONDS
    with tqdm(total=total, unit=unit, delay=delay, bar_format=layout, miniters=0) as meter:

        def show(done: float, **figures: float) -> None:
            meter.set_postfix(figures, refresh=False)
            meter.update(min(done, total) - meter.n)

        yield show
