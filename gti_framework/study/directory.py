"""The output directory of a study: a manifest, and an append-only log with one JSON line per finished run."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gti_framework.base.errors import ConfigError, GTIError, InputError
from gti_framework.io.atomic import write_atomically
from gti_framework.io.nesting import parse_with_depth_limit

FORMAT_VERSION = 1
MANIFEST_FILE, LOG_FILE, TABLE_FILE, SUMMARY_FILE, REPORT_FILE = (
    "study.json",
    "runs.jsonl",
    "results.csv",
    "summary.csv",
    "report.html",
)
TESTS_FILE = "paired-tests.csv"
FIGURE_DIRECTORY = "report-figures"
# These statuses depend on the machine, so such runs are retried on resuming.
TRANSIENT_STATUSES = ("unavailable", "crashed")


class StudyDirectory:
    """The saved runs at `path`. A later line with the same key supersedes an earlier one."""

    def __init__(
        self, path: str | os.PathLike[str], is_valid_row: Callable[[dict[str, Any]], bool] = bool
    ) -> None:
        self.path, self._is_valid_row = Path(path), is_valid_row
        if (self.path / MANIFEST_FILE).exists():
            self._check_version()
        elif existing_files := [
            name
            for name in (LOG_FILE, TABLE_FILE, SUMMARY_FILE, TESTS_FILE, REPORT_FILE)
            if (self.path / name).exists()
        ]:
            raise ConfigError(
                f"{self.path} is not a study directory but contains {existing_files[0]}; choose another"
            )

    def prepare_for_writing(self, title: str) -> None:
        """Create the directory and write its manifest with `title`. Call it before `append_row`."""
        with self._translate_write_errors():
            self.path.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.path / MANIFEST_FILE) as path:
            manifest = {"format": "gti-study", "version": FORMAT_VERSION, "title": title}
            path.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        # Terminate a line that a killed process left incomplete, so that the next row stays parseable.
        with self._translate_write_errors(), open(self.path / LOG_FILE, "a+b") as log:
            if log.tell():
                log.seek(-1, os.SEEK_END)
                if log.read(1) != b"\n":
                    log.write(b"\n")

    def append_row(self, key: str, row: dict[str, Any]) -> None:
        with self._translate_write_errors(), open(self.path / LOG_FILE, "a", encoding="utf-8") as log:
            log.write(json.dumps({"key": key} | row) + "\n")

    def read_rows(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each saved (key, row), oldest first. Invalid lines are skipped, so their runs repeat."""
        if not (self.path / LOG_FILE).exists():
            return
        with open(self.path / LOG_FILE, "rb") as log:
            for line in log:
                try:
                    row = parse_with_depth_limit(json.loads, line.decode())
                except ValueError:
                    continue
                if isinstance(row, dict) and isinstance(row.get("key"), str) and self._is_valid_row(row):
                    yield row.pop("key"), row

    def find_finished_keys(self) -> set[str]:
        """Return the keys whose latest row has a status outside TRANSIENT_STATUSES."""
        latest = {key: row["status"] not in TRANSIENT_STATUSES for key, row in self.read_rows()}
        return {key for key, is_final in latest.items() if is_final}

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GTIError(f"cannot write the study to {self.path}: {error.strerror}") from None

    def _check_version(self) -> None:
        try:
            manifest = parse_with_depth_limit(json.loads, (self.path / MANIFEST_FILE).read_text("utf-8-sig"))
            version = int(manifest["version"]) if manifest["format"] == "gti-study" else None
        except OSError, OverflowError, ValueError, KeyError, TypeError:
            version = None
        if version is None:
            raise InputError(
                f"{self.path / MANIFEST_FILE} is not the manifest of a study; choose another directory"
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this release reads up to {FORMAT_VERSION}"
            )
