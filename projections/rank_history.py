"""How the models of one board ranked at earlier moments."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select

from medledger.projections.evaluations import Result, retractions, standing_run
from medledger.projections.tables import assessments, evaluations, events
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.standards.instants import DAY, format_instant

MOST_MOMENTS = 12


def rank_history(view: View, board: Document, models: Sequence[str]) -> list[Document]:
    """At the end of days on which the board changed, spread evenly if there are too many.

    Each moment's ranks are those of the official board as of its `seq`, from one read for all.
    """
    query = (
        select(evaluations.c.seq, evaluations.c.sha256, evaluations.c.model_id, evaluations.c.run)
        .add_columns(assessments.c.assessment, events.c.seq, events.c.recorded)
        .join_from(evaluations, assessments, assessments.c.evaluation == evaluations.c.seq)
        .join(events, events.c.seq == assessments.c.seq)
        .where(evaluations.c.task == board["task"], evaluations.c.version == board["version"])
    )
    news: list[tuple[int, int, str, Result | None]] = [
        (
            at,
            time,
            model,
            Result(seq, sha256, board["task"], model, board["version"], run, {}, said),
        )
        for seq, sha256, model, run, said, at, time in view.rows(
            query.where(events.c.seq < view.size)
        )
    ]
    model_of = {result.sha256: model for _, _, model, result in news if result}
    retracted = {name: fact for name, fact in retractions(view).items() if name in model_of}
    news += [(fact.seq, fact.recorded, model_of[name], None) for name, fact in retracted.items()]
    news.sort(key=lambda change: change[0])
    moments = _spread(list({time // DAY: at for at, time, _, _ in news}.values()))
    runs: dict[str, dict[int, Result]] = defaultdict(dict)
    indices: dict[str, float] = {}
    history = []
    for (at, time, model, result), following in zip(news, [*news[1:], None], strict=True):
        runs[model] |= {result.seq: result} if result else {}
        own = [
            r for r in runs[model].values() if r.belongs_on(board["weighting"], board["version"])
        ]
        gone = {r.sha256: f for r in own if (f := retracted.get(r.sha256)) and f.seq <= at}
        indices.pop(model, None)
        run = standing_run(own, gone) if own else None
        if run and run.sha256 not in gone and not run.assessment["not_ranked_because"]:
            indices[model] = run.assessment["index"]
        if at in moments and (following is None or following[0] != at):
            history.append(
                {"seq": at, "time": format_instant(time), "ranks": _ranks(indices, models)}
            )
    return history


def _ranks(indices: dict[str, float], models: Sequence[str]) -> dict[str, int | None]:
    falling = sorted(-index for index in indices.values())
    return {m: bisect_left(falling, -indices[m]) + 1 if m in indices else None for m in models}


def _spread(moments: list[int]) -> set[int]:
    if len(moments) <= MOST_MOMENTS:
        return set(moments)
    step = (len(moments) - 1) / (MOST_MOMENTS - 1)
    return {moments[round(at * step)] for at in range(MOST_MOMENTS)}
