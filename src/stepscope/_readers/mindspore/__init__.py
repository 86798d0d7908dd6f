"""Reads the folder that MindSpore's profiler writes."""

from stepscope._readers.mindspore._folder import ProfileFolder, is_profile_folder, profile_below
from stepscope._readers.mindspore._text import Warn, log_warning

__all__ = ["ProfileFolder", "Warn", "is_profile_folder", "log_warning", "profile_below"]
