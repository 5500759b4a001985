"""Seeing and deploying what an agent has learnt. Importing this loads none of the modules that draw."""

from sb3_options.analysis.belief import draw_belief
from sb3_options.analysis.export import export_onnx
from sb3_options.analysis.options import OptionReport, option_report

__all__ = ["OptionReport", "draw_belief", "export_onnx", "option_report"]
