"""The former home of `build_report`, until its importers name `sktop.metrics.counting`."""

from sktop.metrics.counting import build_report as build_report
