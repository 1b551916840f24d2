"""What a build is doing now, and a display of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hlo2trt.terminal import visible


@dataclass(frozen=True)
class Progress:
    step: str
    """`upload`, `queued`, one of the build's stages, or `download`."""
    done_bytes: int = 0
    total_bytes: int | None = None
    """Set for an upload or a download."""
    log: str = ""
    """New lines of the build's log."""
    done: int = 0
    total: int | None = None
    """Set for a stage that counts its steps, as `calibrate` and `budget` do."""


OnProgress = Callable[[Progress], None]


@contextmanager
def reporting(progress: OnProgress | bool, *, show_log: bool = False) -> Iterator[OnProgress]:
    """With True: a bar on a terminal, and elsewhere a line for each step, on standard error."""
    if callable(progress):
        yield progress
        return
    if not progress:
        yield lambda _: None
        return

    from rich import progress as rich
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = rich.SpinnerColumn(), rich.TextColumn("{task.description}", markup=False)
    meters = rich.BarColumn(), rich.TaskProgressColumn(), rich.TimeElapsedColumn()
    with rich.Progress(
        *columns, *meters, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        step, task = "", bar.add_task("start", total=None)

        def show(now: Progress) -> None:
            nonlocal step, task
            title = visible(now.step)
            if now.step != step:
                bar.remove_task(task)
                step, task = now.step, bar.add_task(title, total=now.total_bytes)
                if not console.is_terminal:
                    console.print(f"{title}...")
            if now.total:
                title += f" {now.done}/{now.total}"
                bar.update(task, description=title, completed=now.done, total=now.total)
            else:
                bar.update(task, completed=now.done_bytes, total=now.total_bytes)
            if show_log and now.log:
                console.print(visible(now.log.rstrip("\n")))

        yield show
