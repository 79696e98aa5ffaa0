"""The HTML report of a study, as one self-contained file."""

import base64
import io
import os
import re
from importlib import resources
from itertools import chain, count
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from gti_framework.base.credentials import remove_credentials
from gti_framework.base.errors import GTIError
from gti_framework.io.atomic import write_atomically
from gti_framework.study.directory import FIGURE_DIRECTORY
from gti_framework.study.figures import (
    STYLE,
    assign_method_styles,
    create_calibration_figure,
    create_workload_figure,
)
from gti_framework.study.machine import collect_library_versions, describe_machine
from gti_framework.study.plan import StudyPlan
from gti_framework.study.solver_figures import create_solver_figures
from gti_framework.study.summary import COLUMN_DESCRIPTIONS, format_cell
from gti_framework.study.table import SCORED_STATUSES


def render_report(
    plan: StudyPlan,
    table: pd.DataFrame,
    summary: pd.DataFrame,
    tests: pd.DataFrame,
    directory: Path,
    on_cluster: bool,
) -> str:
    """Return the report's HTML with all user text escaped, and export its figures under `directory`."""
    styles, exporter = (
        assign_method_styles(table["method"].unique()),
        FigureExporter(directory / FIGURE_DIRECTORY),
    )
    comparisons, sections = [], []
    if any(method.keys() & {"backend", "relaxation"} for method in plan.methods.values()):
        for family, members in plan.families.items():
            if figures := create_solver_figures(table[table["workload"].isin(members)], styles):
                images = {
                    kind: exporter.export_figure(f"{family} {kind}", figure)
                    for kind, figure in figures.items()
                }
                comparisons.append({"name": family, "images": images})
    for name, runs in table.groupby("workload", sort=False):
        rows = summary[summary["workload"] == name].drop(columns="workload").dropna(axis="columns", how="all")
        figure, calibration = create_workload_figure(runs, styles), create_calibration_figure(runs, styles)
        sections.append(
            {
                "name": name,
                "settings": _format_settings(remove_credentials(plan.workloads[name].changed())),
                "seeds": (runs["seed"].min(), runs["seed"].max()),
                "image": figure and exporter.export_figure(name, figure),
                "calibration": calibration and exporter.export_figure(f"{name} calibration", calibration),
                "tests": tests[tests["workload"] == name].drop(columns="workload").to_dict("records"),
                "rows": rows.to_dict("records"),
            }
        )
    failed = table[~table["status"].isin(SCORED_STATUSES)]
    failures = failed.groupby(["workload", "method", "status", "reason"], sort=False).size()
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        study=plan.file,
        statuses=table["status"].value_counts().to_dict(),
        comparisons=comparisons,
        sections=sections,
        figures=FIGURE_DIRECTORY,
        failures=failures.to_dict(),
        methods={name: _format_settings(settings) for name, settings in plan.methods.items()},
        descriptions={name: text for name, text in COLUMN_DESCRIPTIONS.items() if name in summary},
        machine=describe_machine(),
        versions=collect_library_versions(),
        processors=table["processor"][table["processor"] != ""].value_counts().to_dict(),
        on_cluster=on_cluster,
        format_cell=format_cell,
    )


def _format_settings(settings: dict[str, Any]) -> str:
    """Format `settings` on one line. Paths are reduced to file names, because reports get shared."""

    def format_value(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(format_value, value))}]"
        if isinstance(value, dict):
            return f"{{{_format_settings(value)}}}"
        return os.path.basename(value) if isinstance(value, os.PathLike) else str(value)

    grid_keys = ("n_samples", "seeds", "methods")
    return ", ".join(
        f"{key} = {format_value(value)}" for key, value in settings.items() if key not in grid_keys
    )


class FigureExporter:
    """Saves figures to `directory` as PDF and PNG, under unique, portable file names."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._used_stems: set[str] = set()

    def export_figure(self, title: str, figure: Figure) -> str:
        """Save `figure` under a name derived from `title`, and return it as an SVG data URL."""
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:80].strip("-") or "figure"
        numbered = (f"{stem}-{number}" for number in count(2))
        self._used_stems.add(
            stem := next(name for name in chain([stem], numbered) if name not in self._used_stems)
        )
        try:
            self.directory.mkdir(exist_ok=True)
        except OSError as error:
            raise GTIError(f"cannot write {self.directory}: {error.strerror}") from None

        image = io.BytesIO()
        # Publishers refuse the Type 3 fonts that are embedded by default.
        with mpl.rc_context(STYLE | {"pdf.fonttype": 42}):
            figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
            figure.set_layout_engine("none")
            for suffix in ("pdf", "png"):
                with write_atomically(self.directory / f"{stem}.{suffix}") as path:
                    figure.savefig(path, dpi=200)
        return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
