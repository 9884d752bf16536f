"""MkDocs hooks that let one Markdown source render both on GitHub and as an offline site."""

import html
import os
import re
from pathlib import Path

from latex2mathml.converter import convert

DOCS_DIRECTORY = Path(__file__).parent
RELATIVE_LINK = re.compile(r"\[([^\]]*)\]\((\.\./[^)#]*)[^)]*\)")
# What Python-Markdown makes of GitHub's ```math blocks and $`inline`$ math.
EQUATION_PATTERNS = {
    "block": re.compile(r'<pre><code class="language-math">(.*?)</code></pre>', re.S),
    "inline": re.compile(r"\$<code>(.*?)</code>\$", re.S),
}


def on_page_markdown(markdown, page, **_):
    """Replace each link to a file outside `docs/`, which the site lacks, with that file's path."""

    def replace_link(match):
        target = Path(os.path.normpath(Path(page.file.abs_src_path).parent / match[2]))
        if target.is_relative_to(DOCS_DIRECTORY):
            return match[0]
        path = f"`{target.relative_to(DOCS_DIRECTORY.parent)}`"
        return path if match[1].strip("`") == target.name else f"{match[1]} ({path})"

    return RELATIVE_LINK.sub(replace_link, markdown)


def on_page_content(content, **_):
    """Convert LaTeX to MathML, which browsers render without a script."""
    for display, pattern in EQUATION_PATTERNS.items():
        content = pattern.sub(
            lambda match, display=display: convert(html.unescape(match[1]), display=display),
            content,
        )
    return content
