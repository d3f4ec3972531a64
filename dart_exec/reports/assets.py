"""Reads the page's markup, styles and scripts from `web/`, ready to be put into one file."""

import base64
import hashlib
import re
from pathlib import Path
from typing import NamedTuple

_WEB = Path(__file__).with_name("web")
_LIBRARIES = (
    "vendor/katex/katex.min.js",
    "vendor/markdown-it/markdown-it.umd.min.js",
    "vendor/jsdiff/diff.min.js",
    "vendor/prism/prism-core.min.js",
    "vendor/prism/prism-python.min.js",
)
_SCRIPTS = "dom.js search.js formulas.js prose.js cells.js sample.js charts.js list.js page.js"
_FONT_SOURCES = re.compile(r"src:url\((fonts/[\w-]+\.woff2)\)[^;}]*")


class Assets(NamedTuple):
    """The HTML that goes before a page's data, and after it."""

    before: str
    after: str


def read_assets() -> Assets:
    scripts = [*map(_text, _LIBRARIES), "\n".join(map(_text, _SCRIPTS.split()))]
    digests = (_base64(hashlib.sha256(script.encode()).digest()) for script in scripts)
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'unsafe-inline';"
        " font-src data:; img-src data:; script-src "
        + " ".join(f"'sha256-{each}'" for each in digests)
    )
    style = _FONT_SOURCES.sub(_embedded_font, _text("vendor/katex/katex.min.css"))
    licences = "\n".join(
        f"{path.parent.relative_to(_WEB).as_posix()}:\n{path.read_text('utf-8')}"
        for path in sorted(_WEB.rglob("LICENSE"))
    )
    return Assets(
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<style>{style}</style><style>{_text('page.css')}</style>{_text('page.html')}",
        "".join(f"<script>{script}</script>" for script in scripts) + f"<!--\n{licences}-->",
    )


def _text(name: str) -> str:
    return (_WEB / name).read_text("utf-8")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _embedded_font(sources: re.Match[str]) -> str:
    font = (_WEB / "vendor/katex" / sources[1]).read_bytes()
    return f"src:url(data:font/woff2;base64,{_base64(font)})"
