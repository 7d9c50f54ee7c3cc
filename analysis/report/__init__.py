"""The report of a study: `report.json`, `report.html`, and its tables and figures as files."""

from factgap.analysis.report.build import build_report, check_report_files
from factgap.analysis.report.document import Report

__all__ = ["Report", "build_report", "check_report_files"]
