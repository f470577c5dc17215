"""What every view needs: the project as its files are now, and a page around its template."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from flask import flash, g, get_flashed_messages, redirect, request, url_for

from fieldhealth.core.errors import ProblemError
from fieldhealth.project import Project, ReloadingProject
from fieldhealth.results import pages

PAGE = 25
LONGEST_NOTICE = 600  # They travel in a cookie.


def project() -> Project:
    current: ReloadingProject = g.current
    return current.refreshed()


def page(template: str, **values: Any) -> str:
    """Someone without the token gets a page that leads nowhere."""
    if "current" not in g:
        return pages.render(template, link=None, notices=[], **values)
    fault = f"The project's files have a fault, so this is how they were before. {g.current.fault}"
    notices = [*[("bad", fault)] * bool(g.current.fault), *get_flashed_messages(with_categories=True)]
    shared = {"link": url_for, "here": here, "asked": request.args, "section": request.blueprint, "notices": notices}
    return pages.render(template, **shared, **values)


def here(**changes: Any) -> str:
    """This page, with some of its query changed."""
    query: dict[str, Any] = {key: value for key, value in request.args.items() if not key.startswith("_")}
    return url_for(request.endpoint or "overview.index", **query | (request.view_args or {}) | changes)


def page_number() -> int:
    return min(max(request.args.get("page", 1, int), 1), 10**9)


def tell(text: str, kind: str = "") -> None:
    flash(text[:LONGEST_NOTICE], kind)


@contextmanager
def telling_faults() -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        tell(str(error), "bad")


def back(endpoint: str) -> Any:
    return redirect(
        request.referrer if urlsplit(request.referrer or "").netloc == request.host else url_for(endpoint), 303
    )
