"""Sections as one self-contained HTML page."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lsam import storage
from lsam.analysis.section import Draw, Section, is_figure
from lsam.terminal import printable

MARK = '<meta name="generator" content="lsam">'
NO_METADATA = {"svg": ["Creator", "Date", "Format", "Type"], "pdf": ["CreationDate"]}
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A column may be called "$ spent".
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
}
TEMPLATE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">{{ mark | safe }}
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 52rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem } h2, h3 { font-size: 1.15rem; margin: 2.2rem 0 .4rem }
body:has(nav) { max-width: 72rem } p { max-width: 52rem } nav a { display: inline-block; margin-right: 1rem }
body:has(nav) :is(th, td) { font-size: .82rem; padding: .2rem .45rem }
h2[id] { font-size: 1.35rem; margin-top: 3.5rem; border-bottom: 2px solid #1c1c1c }
svg { display: block; max-width: 100%; height: auto }
.table { overflow-x: auto; margin-top: .8rem }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #ddd; text-align: left }
.figure { text-align: right } td.figure { white-space: nowrap } td { overflow-wrap: normal }
</style></head><body>
<h1>{{ title }}</h1>
{% for note in notes %}<p>{{ note }}</p>{% endfor %}
{% if chapters %}<nav>{% for chapter in chapters %}<a href="#c{{ loop.index0 }}">{{ chapter }}</a>
{% endfor %}</nav>{% endif %}
{% for section, svg, figures in sections %}
{% if not section.chapter %}<h2>{{ section.title }}</h2>{% else %}
{% if loop.changed(section.chapter) %}
<h2 id="c{{ chapters.index(section.chapter) }}">{{ section.chapter }}</h2>
{% endif %}
<h3>{{ section.title }}</h3>{% endif %}
{% if section.text %}<p>{{ section.text }}</p>{% endif %}
{{ svg | safe }}
{% if section.rows %}<div class="table"><table>
{% for row in [section.header] + section.rows | list %}{% set tag = "th" if loop.first else "td" %}
<tr>{% for cell in row %}<{{ tag }}{% if figures[loop.index0] %} class="figure"{% endif %}>
{%- if cell.is_best %}<b>{{ cell }}</b>{% else %}{{ cell }}{% endif -%}
</{{ tag }}>{% endfor %}</tr>
{% endfor %}
</table></div>{% endif %}
{% endfor %}
</body></html>
"""


def is_page(file: Path | bytes) -> bool:
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file) as opened:
        return MARK.encode() in opened.read(200)


def write_page(path: Path, title: str, sections: Sequence[Section], notes: Sequence[str] = ()) -> None:
    svgs = [
        render_figure(part.draw, str(at))["svg"] if part.draw else b"" for at, part in enumerate(sections)
    ]
    with storage.atomic(path) as new:
        new.write_bytes(render_page(title, sections, svgs, notes))


def render_page(
    title: str, sections: Sequence[Section], svgs: Sequence[bytes], notes: Sequence[str]
) -> bytes:
    import jinja2

    template = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_cleaned).from_string(TEMPLATE)
    shown = [
        (section, svg[svg.find(b"<svg") :].decode(), is_figure(section.rows))
        for section, svg in zip(sections, svgs, strict=True)
    ]
    chapters = list(dict.fromkeys(section.chapter for section in sections if section.chapter))
    return template.render(mark=MARK, title=title, notes=notes, sections=shown, chapters=chapters).encode()


def _cleaned(value: object) -> object:
    return value if hasattr(value, "__html__") else printable(value)


def render_figure(draw: Draw, salt: str, formats: Sequence[str] = ("svg",)) -> dict[str, bytes]:
    """The figure in each format. `salt` keeps the SVG ids of a page's plots distinct and repeatable."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    files = {}
    with rc_context(STYLE | {"svg.hashsalt": salt}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with fonts of its own.
        draw(figure := Figure(layout="constrained"))
        for suffix in formats:
            figure.savefig(file := io.BytesIO(), format=suffix, metadata=dict.fromkeys(NO_METADATA[suffix]))
            figure.set_layout_engine(None)  # Laid out once for all formats.
            files[suffix] = file.getvalue()
    return files
