"""What every view needs: the project as its files are now, and a page around its template."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from flask import flash, g, get_flashed_messages, redirect, request, url_for

from fieldhealth.core.errors import ProblemError
from fieldhealth.project import Project, ReloadingProject
from fieldhealth.results import pages

PAGE_SIZE = 25
LONGEST_NOTICE = 600  # Notices travel in a cookie, which has little room.


def project() -> Project:
    current: ReloadingProject = g.current
    return current.refreshed()


def page(template: str, **values: Any) -> str:
    if "current" not in g:  # The request had no token, so it gets a page without links.
        return pages.render(template, **values)
    notices: list[Any] = list(get_flashed_messages(with_categories=True))
    if fault := g.current.fault:
        notices.insert(0, ("bad", f"The project's files have a fault, so this is how they were before. {fault}"))
    shared = {"link": url_for, "here": here, "query": request.args, "section": request.blueprint, "notices": notices}
    return pages.render(template, **shared, **values)


def here(**changes: Any) -> str:
    """The URL of this page, with some of its query changed."""
    query: dict[str, Any] = {key: value for key, value in request.args.items() if not key.startswith("_")}
    return url_for(request.endpoint or "overview.index", **query | (request.view_args or {}) | changes)


def filters(*names: str) -> dict[str, Any]:
    return {name: request.args.get(name) or None for name in names}


def page_offset() -> tuple[int, int]:
    """The number of the page of a listing that was asked for, and how many rows come before it."""
    number = min(max(request.args.get("page", 1, int), 1), 10**9)
    return number, (number - 1) * PAGE_SIZE


def last_page(rows: int) -> Any:
    """Redirect from a page beyond the end of a listing, as when its last rows have just been dealt with."""
    return redirect(here(page=max(math.ceil(rows / PAGE_SIZE), 1)))


def notice(text: str, ok: bool = True) -> None:
    """Show this text at the top of the next page."""
    flash(text[:LONGEST_NOTICE], "" if ok else "bad")


@contextmanager
def problems_as_notices() -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        notice(str(error), ok=False)


def problem_texts(error: ProblemError) -> list[str]:
    return [f"{problem.message}. {problem.hint}" for problem in error.problems]


def back(endpoint: str) -> Any:
    """Redirect to the page that the request came from, or to `endpoint` if that was not one of ours."""
    from_here = urlsplit(request.referrer or "").netloc == request.host
    return redirect(request.referrer if from_here else url_for(endpoint), 303)
