"""What a page is made of. The same blocks become its HTML, its JSON twin and its files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import orjson

from medledger.api.console.cells import Link
from medledger.ledger.store import FAR
from medledger.projections.view import STREAMED, Page, View
from medledger.schemas.canonical import Document
from medledger.service import reading
from medledger.service.core import Service

Columns: TypeAlias = dict[str, Callable[[Any], Any]]


class Source(Protocol):
    def page(self, view: View, cursor: int | None, limit: int) -> tuple[Sequence[Any], int | None]:
        """Some items, and the cursor of those that follow."""

    def every(self, service: Service, view: View) -> Iterator[Any]:
        """It may be read once the view is closed."""


@dataclass
class Held:
    """Items that are all at hand; or the first of them, if there is a way to the `whole`.

    `complete` is work that only the items which are shown need.
    """

    items: Sequence[Any]
    whole: Callable[[], Iterator[Any]] | None = None
    complete: Callable[[Any], Any] = lambda item: item

    def page(self, view: View, cursor: int | None, limit: int) -> tuple[Sequence[Any], int | None]:
        stop = (start := max(cursor or 0, 0)) + limit
        following = stop if stop < len(self.items) else None
        return list(map(self.complete, self.items[start:stop])), following

    def every(self, service: Service, view: View) -> Iterator[Any]:
        return self.whole() if self.whole else map(self.complete, self.items)


@dataclass
class Asked:
    """A projection's list, which stands under `name` in its answers."""

    name: str
    ask: Callable[[View, Page], Document]
    backwards: bool = False

    def page(self, view: View, cursor: int | None, limit: int) -> tuple[Sequence[Any], int | None]:
        answer = self.ask(view, Page(-FAR if cursor is None else cursor, limit, self.backwards))
        return answer[self.name], answer["next_cursor"]

    def every(self, service: Service, view: View) -> Iterator[Any]:
        first = Page(limit=STREAMED.limit, backwards=self.backwards)
        return reading.every(service, view, self.name, self.ask, first)


class Block:
    """`kind` names its macro in blocks.html."""

    kind: ClassVar[str]

    def parts(self) -> Iterator["Block"]:
        yield self


@dataclass
class Table(Block):
    """Each column makes its cell from an item. `layout` can show two columns as facts or tiles."""

    kind = "table"
    name: str
    title: str
    source: Source
    columns: Columns
    note: str = ""
    empty: str = "None."
    actions: Callable[[Any], Sequence[Link]] | None = None
    limit: int = 50
    layout: str = "rows"


def facts(name: str, title: str, stated: Document, note: str = "") -> Table:
    columns: Columns = {"Fact": lambda f: f[0], "Value": lambda f: f[1]}
    return Table(name, title, Held(list(stated.items())), columns, note, limit=500, layout="facts")


def tiles(name: str, figures: Sequence[tuple[str, Any, str]]) -> Table:
    """Each has a label, a figure and a remark."""
    columns: Columns = {"Figure": lambda t: t[0], "Value": lambda t: t[1]}
    return Table(name, "", Held(figures), columns | {"Remark": lambda t: t[2]}, layout="tiles")


@dataclass
class Notice(Block):
    kind = "notice"
    text: str
    tone: str = "plain"
    link: Link | None = None


@dataclass
class Code(Block):
    kind = "code"
    title: str
    text: str


def json_code(title: str, document: Document) -> Code:
    return Code(title, orjson.dumps(document, option=orjson.OPT_INDENT_2).decode())


@dataclass
class Group(Block):
    kind = "group"
    blocks: Sequence[Block]
    title: str = ""
    lead: str = ""
    style: str = ""

    def parts(self) -> Iterator[Block]:
        """A table takes the group's title along, since that says what its figures are of."""
        for part in (part for block in self.blocks for part in block.parts()):
            if self.title and isinstance(part, Table):
                title = ": ".join(filter(None, [self.title, part.title]))
                yield replace(
                    part, title=title, note=" ".join(filter(None, [self.lead, part.note]))
                )
            else:
                yield part


@dataclass
class Custom(Block):
    """Drawn by a template of its own, from `values`. What it shows is in `table` too."""

    kind = "custom"
    template: str
    values: Document
    table: Table | None = None

    def parts(self) -> Iterator[Block]:
        yield from filter(None, [self.table])


class Field(NamedTuple):
    """`options` maps values to their labels. Under any type but `select` they are only offered."""

    name: str
    label: str
    type: str = "text"
    value: object = None
    options: dict[str, str] | None = None
    hint: str = ""
    is_required: bool = False


@dataclass
class Form(Block):
    """One that `records` is posted. Any other only asks, and keeps the page's other parameters."""

    kind = "form"
    fields: Sequence[Field]
    submit: str = "Apply"
    title: str = ""
    note: str = ""
    records: bool = False
    style: str = ""


@dataclass
class Progress(Block):
    kind = "progress"
    done: int
    total: int


@dataclass
class Sheet:
    """`later` holds blocks that take long to make. They are sent as they come.

    It has a `view` if it shows another moment than the one that was asked for.
    """

    title: str
    blocks: Sequence[Block]
    lead: str = ""
    links: Sequence[Link] = ()
    later: Iterator[Block] = field(default_factory=lambda: iter(()))
    view: View | None = None

    def parts(self) -> Iterator[Block]:
        for blocks in self.blocks, self.later:
            yield from (part for block in blocks for part in block.parts())
