"""Check PyTorch models without their weights."""

from forewarn.api import check
from forewarn.errors import ForewarnError
from forewarn.report import Coverage, Diagnostic, Edit, FileReport, Fix, Model, Position, Range, Related, Report

__all__ = [
    "Coverage",
    "Diagnostic",
    "Edit",
    "FileReport",
    "Fix",
    "ForewarnError",
    "Model",
    "Position",
    "Range",
    "Related",
    "Report",
    "check",
]
