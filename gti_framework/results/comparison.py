"""The text summary of `gti.compare` and `gti.compare_samples`."""

import math
from typing import TYPE_CHECKING

from gti_framework.base.names import format_names
from gti_framework.base.text import escape_unprintable, format_count, format_edge
from gti_framework.base.thresholds import SIGNIFICANCE_LEVEL
from gti_framework.results.formatting import MAX_LISTED_ITEMS, format_notes
from gti_framework.results.result import Result

if TYPE_CHECKING:
    import pandas as pd


def format_comparison(result: Result, table: pd.DataFrame) -> list[str]:
    """Return the summary lines for `table`, a comparison of groups or of two samples, and its `result`."""
    (reference_label, reference_groups), (contrast_label, contrast_groups) = table.attrs["sets"].items()
    significant = table[table["p_adjusted"] <= SIGNIFICANCE_LEVEL]
    edge_list = ", ".join(
        format_edge(edge["source"], edge["target"], result.directed, edge.get("lag", 0))
        + f" ({edge['difference']:+.3g}, p = {edge['p_adjusted']:.2g})"
        for edge in significant.head(MAX_LISTED_ITEMS).to_dict("records")
    )
    unit = "pair" if "structure_p_value" in table.attrs else "edge"
    differences = (
        f"Differences: {len(significant):,} of {format_count(table['p_value'].count(), unit)} at the "
        f"{SIGNIFICANCE_LEVEL:.0%} level, family-wise" + f"; {edge_list}" * bool(edge_list)
    )
    if "structure_p_value" in table.attrs:
        return [
            escape_unprintable(
                f"Compared: the partial correlations of {contrast_label} minus {reference_label}"
            ),
            f"Structure: p = {table.attrs['structure_p_value']:.2g} for a difference in any pair",
            f"Global strength: difference {table.attrs['strength_difference']:+.3g}, "
            f"p = {table.attrs['strength_p_value']:.2g}",
            differences,
        ]
    lines = [
        escape_unprintable(
            f"Compared: {contrast_label} ({len(contrast_groups)} groups) "
            f"minus {reference_label} ({len(reference_groups)} groups)"
        ),
        differences,
    ]
    notes = []
    if unlabelled_groups := [
        group for group in result.group_weights().index if group not in {*reference_groups, *contrast_groups}
    ]:
        notes.append(f"Fitted but not compared, having no label: {format_names(unlabelled_groups)}.")
    # With equal set sizes, swapping the two sets gives an equally extreme statistic.
    min_p_value = (1 + (len(reference_groups) == len(contrast_groups))) / math.comb(
        len(reference_groups) + len(contrast_groups), len(reference_groups)
    )
    if min_p_value > SIGNIFICANCE_LEVEL:
        notes.append(
            f"With so few groups no p-value can fall below {min_p_value:.2g}, however large a difference is."
        )
    return lines + format_notes(notes)
