"""The report: one HTML file that needs no network."""

from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import jinja2

from roadpulse.analysis.selection import open_dates
from roadpulse.analysis.study import Study
from roadpulse.core.dates import Dates
from roadpulse.core.files import replace_text
from roadpulse.core.settings import Settings
from roadpulse.core.stages import TOURS
from roadpulse.publish.embedding import library, modules
from roadpulse.publish.page_data import page_data
from roadpulse.publish.page_encoding import bundle, compressed_text
from roadpulse.publish.page_quality import THRESHOLD_EXPLANATIONS, row_shares
from roadpulse.publish.summary import ExportSummary, RunRecord, summarise
from roadpulse.storage.versions import PageSettings, Withheld

PAGE_FILES = files(__package__) / "page"
MOSTLY_MEASURES_BYTES = 20_000_000  # in a smaller page the names and the lines weigh more, and need a full search


def page_settings(settings: Settings) -> PageSettings:
    """Those of the settings that change the page."""
    return PageSettings(settings.min_vehicles, settings.units, settings.basemap)


def draw_report(study: Study) -> tuple[str, Withheld]:
    """The page, and what the summary says about it."""
    values, arrays = page_data(study)
    withheld = replace(values.withheld, why_empty=values.why_empty)
    summary = summarise(study.manifest, RunRecord())
    content = bundle(asdict(values), arrays)
    tiles = urlsplit(study.settings.basemap)
    html = jinja2.Template((PAGE_FILES / "report.html").read_text("utf-8"), autoescape=True).render(
        values=values,
        withheld=withheld,
        rows_read=summary["rows_in"],
        row_shares=row_shares(summary),
        threshold_explanation=THRESHOLD_EXPLANATIONS[study.manifest.require(TOURS).result.threshold_from],
        tile_host=f"{tiles.scheme}://{tiles.netloc}",
        style=(PAGE_FILES / "report.css").read_text("utf-8"),
        import_map={"imports": modules("page")},
        library=library(),
        data=compressed_text(content, runs_only=len(content) > MOSTLY_MEASURES_BYTES),
    )
    return html, withheld


def save_report(study: Study, dates: Dates | None, file: Path) -> ExportSummary:
    """Write the page of those dates to a file, and leave the store as it is. Its `rows` are its road-hours."""
    with open_dates(study, dates) as chosen:
        html, withheld = draw_report(chosen)
    replace_text(file, html)
    summary = ExportSummary(
        file=str(file),
        rows=withheld.cells - withheld.withheld_cells,
        min_vehicles=withheld.min_vehicles,
        cells=withheld.cells,
        withheld_cells=withheld.withheld_cells,
    )
    if withheld.why_empty:
        summary["why_empty"] = withheld.why_empty
    return summary
