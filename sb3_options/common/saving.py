"""Reading what SB3's ``load`` does not check or cannot know about one of our saved models."""

import json
import zipfile
from typing import Any

from sb3_options.common import settings
from sb3_options.support.files import check_version
from sb3_options.upgrade import FORMAT_VERSION


def read_model_data(source: Any) -> dict[str, Any]:
    """The JSON part of one of our saved models, without unpickling anything."""
    try:
        with zipfile.ZipFile(source) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            data = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, EOFError, KeyError) as error:
        raise ValueError(f"{source} is truncated, damaged or not a saved model ({error}). Use another copy.") from error
    check_version("model", data.get("format_version"), FORMAT_VERSION, source)
    return data


def check_fixed_settings(algorithm: type, saved: dict[str, Any], given: dict[str, Any]) -> None:
    # SB3 itself compares policy_kwargs, which the JSON does not hold as they were given.
    for name in set(settings.names_with(settings.FIXED, algorithm)) & set(given) - {"policy_kwargs"}:
        if (given[name] or None) != (saved.get(name) or None):
            raise ValueError(f"{name}={given[name]!r} does not fit weights saved with {name}={saved.get(name)}. Leave it out.")
