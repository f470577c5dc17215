"""The overview: the tables from worst to best."""

from typing import Any

from flask import Blueprint, request

from fieldhealth.results.pages import DAYS_IN_GRID
from fieldhealth.web.context import PAGE_SIZE, filters, last_page, page, page_offset, project
from fieldhealth.web.incidents import first_incidents

views = Blueprint("overview", __name__)


@views.get("/")
def index() -> Any:
    chosen, (number, offset) = filters("owner", "tag"), page_offset()
    overview, search = project().overview, request.args.get("search", "").strip()
    names = overview.find_tables(search, **chosen) if search or any(chosen.values()) else None
    health = overview.health(names=names)
    if not (tables := health["tables"][offset : offset + PAGE_SIZE]) and offset:
        return last_page(len(health["tables"]))
    with overview.store.read() as tx:
        grid = tx.dashboard.days_of([row["table"] for row in tables], DAYS_IN_GRID)
    paging = {"page": number, "more": len(health["tables"]) > offset + PAGE_SIZE}
    shown = {"health": health, "tables": tables, "grid": grid, **paging, **overview.owners_and_tags}
    return page("overview.html", incidents=[] if search else first_incidents(8, **chosen), **shown)
