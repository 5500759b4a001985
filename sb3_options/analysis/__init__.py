"""Seeing and deploying what an agent has learnt. The modules that draw are internal to ``sb3-options inspect``."""

from sb3_options.analysis.export import export_onnx
from sb3_options.analysis.options import OptionReport, option_report

__all__ = ["OptionReport", "export_onnx", "option_report"]
