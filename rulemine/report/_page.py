"""Renders the templates, styles and scripts into one HTML file.

Axes and colour maps are precomputed here, so that the page's script performs only lookups.
"""

import math
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.colors import LogNorm, to_hex
from matplotlib.ticker import MaxNLocator

import rulemine as rm
from rulemine._serialization.files import write_atomically
from rulemine._utils import display
from rulemine._utils.colours import GREY, clip_colour_range, make_colour_scale
from rulemine._utils.display import ROUND_SUPPORTS
from rulemine._utils.types import Array, FilePath, FloatArray, Label

_IMPORT_PATTERN = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.js";\n', re.MULTILINE)
_EXPORT_PATTERN = re.compile(r"^export ", re.MULTILINE)
_PALETTE_SIZE = 33  # odd, so that the centre of a diverging scale has its own colour
_MAX_TICKS = 5
_ROUND_NUMBERS = [*ROUND_SUPPORTS, *(support * 1e12 for support in ROUND_SUPPORTS)]
_AXIS_MARGIN = 0.03  # a fraction of the data range


class Tick(NamedTuple):
    value: float
    position: float  # from 0 to 1


class ColourMap(NamedTuple):
    palette: list[str]  # in ascending order of value, followed by the colour of NaN
    indices: list[int]  # the index of each value in `palette`
    ticks: list[Tick]


def to_json_numbers(values: Array) -> list[float | str]:
    """Return `values` as a list, with "NaN", "Infinity" and "-Infinity" for the values that JSON cannot represent."""
    return [value if math.isfinite(value) else str(value).replace("inf", "Infinity") for value in values.tolist()]


def _load_script_modules(name: str) -> dict[str, str]:
    """Return the sources of the module `name` and its transitive imports, in dependency order.

    Imports and exports are stripped, because the modules are concatenated into one inline script with a single scope.
    """
    source = files(__package__).joinpath("scripts", f"{name}.js").read_text("utf-8")
    modules: dict[str, str] = {}
    for dependency in _IMPORT_PATTERN.findall(source):
        modules |= _load_script_modules(dependency)
    return modules | {name: _EXPORT_PATTERN.sub("", _IMPORT_PATTERN.sub("", source))}


def _format_number(value: object) -> str:
    return display.format_cell(value).replace("inf", "∞").replace("-", "−").replace("NaN", "undefined")


def join_labels(labels: Iterable[Label], separator: str) -> Markup:
    """Return `labels` as HTML, joined by `separator`. Each is isolated, so that right-to-left text keeps its place."""
    return Markup(separator).join(Markup("<bdi>{}</bdi>").format(display.escape_label(label)) for label in labels)


@cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "number": _format_number,
        "ratio": lambda value: f"{value:,.{2 if value < 10 else 1}f}",
        "percent": display.format_percent,
        "pluralize": display.pluralize,
        "label": display.escape_label,
        "join_labels": join_labels,
    }
    environment.globals["nan"] = math.nan
    environment.tests["not_nan"] = lambda value: not math.isnan(value)
    return environment


def write_page(path: FilePath, kind: str, context: dict[str, Any]) -> None:
    """Render the template `kind` ("rules" or "posterior") with `context`, and write it to `path`."""
    script = "\n".join(_load_script_modules(f"{kind}_page").values()) if "script_data" in context else ""
    page = _create_environment().get_template(f"{kind}.html").render(context, script=script, version=rm.__version__)
    with write_atomically(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))


def choose_round_values(low: float, high: float, max_count: int, *, is_log: bool) -> list[float]:
    """Return up to about `max_count` round numbers from `low` to `high`, for a linear or logarithmic scale."""
    if is_log:
        values = [value for value in _ROUND_NUMBERS if low <= value <= high]
        return values[:: -(-len(values) // max_count) or 1]
    values = list(MaxNLocator(max_count, steps=[1, 2, 5, 10]).tick_values(low, high))
    return [value for value in (float(f"{value:.12g}") for value in values) if low <= value <= high]


def should_use_log_scale(low: float, high: float) -> bool:
    """Return whether the range from `low` to `high` is positive and spans more than a factor of 10."""
    return low > 0 and high > 10 * low


def build_axis(values: FloatArray, *, allow_log_scale: bool) -> dict[str, Any]:
    """Return the limits and ticks of an axis that covers all `values`, with a margin.

    The axis is logarithmic if `allow_log_scale` and `should_use_log_scale` are both true.
    """
    low, high = float(values.min()), float(values.max())
    is_log = allow_log_scale and should_use_log_scale(low, high)
    transform = np.log if is_log else np.asarray
    margin = _AXIS_MARGIN * float(transform(high) - transform(low) or high or 1)
    start, end = float(transform(low) - margin), float(transform(high) + margin)
    limits = np.exp([start, end]) if is_log else (max(start, 0), min(end, 1))
    tick_values = choose_round_values(limits[0], limits[1], _MAX_TICKS, is_log=is_log)
    ticks = [Tick(tick, float((transform(tick) - start) / (end - start))) for tick in tick_values]
    return {"start": start, "end": end, "isLog": is_log, "ticks": ticks}


def build_colour_map(values: FloatArray, centre: float | None) -> ColourMap:
    """Map `values` to a palette, which is diverging around `centre`, or sequential if `centre` is None."""
    scale = make_colour_scale(values, centre)
    norm = scale["norm"]
    # The highest values map to the darkest colour. The lightest colours are excluded for contrast on a white page.
    positions = np.linspace(0.75, 0, _PALETTE_SIZE) if centre is None else np.linspace(0.05, 0.95, _PALETTE_SIZE)
    palette = [*map(to_hex, scale["cmap"](positions)), GREY]
    indices = np.rint(
        np.ma.filled(norm(np.ma.masked_invalid(clip_colour_range(values, scale))), np.nan) * (_PALETTE_SIZE - 1)
    )
    ticks = choose_round_values(norm.vmin, norm.vmax, _MAX_TICKS, is_log=isinstance(norm, LogNorm))
    if centre is not None:
        ticks = [float(norm.vmin), centre, float(norm.vmax)]
    return ColourMap(
        palette,
        np.nan_to_num(indices, nan=_PALETTE_SIZE).astype(int).tolist(),
        [Tick(tick, float(norm(tick))) for tick in ticks],
    )
