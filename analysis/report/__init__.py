"""The report of a study: `report.json`, `report.html`, and its tables and figures as files."""

from analysis.report.build import Report, build_report, check_report_files, show

__all__ = ["Report", "build_report", "check_report_files", "show"]
