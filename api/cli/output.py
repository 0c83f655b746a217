"""Results go to standard output; progress and messages to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import orjson

from medledger.schemas.canonical import Document
from medledger.schemas.refusals import MalformedError, RefusalError
from medledger.schemas.text import printable

if TYPE_CHECKING:
    from medledger.audit.trust import Progress


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(line: str = "") -> None:
    print(printable(line))


def indented(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_INDENT_2) + b"\n"


def show_json(document: Any) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(indented(document))


def emit(document: Document, as_json: bool, as_text: Callable[[Document], object]) -> None:
    (show_json if as_json else as_text)(document)


def table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], notes: Iterable[str] = ()
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(Text(printable(heading)), overflow="fold") for heading in headings]
    shown = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:  # as Text, so that nobody's name is read as markup
        shown.add_row(*[Text("-" if cell is None else printable(str(cell))) for cell in row])
    show(title)
    console = Console(width=None if sys.stdout.isatty() else 240)
    with console.capture() as drawn:
        console.print(shown if shown.row_count else "(none)")
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))
    for note in notes:
        show(f"  {note}")


@contextmanager
def progress_bar() -> Iterator["Progress"]:
    """Shown on a terminal only, and gone when it ends."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=doing, completed=done, total=total
        )


def cause_of(error: BaseException) -> str:
    """A file's error names the file, and not its number."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def refusal_of(error: Exception) -> RefusalError:
    return error if isinstance(error, RefusalError) else MalformedError(cause_of(error))


def show_refusal(error: Exception, as_json: bool) -> None:
    say(f"medledger: {(refusal := refusal_of(error))}")
    if as_json:
        show_json(refusal.problem())
