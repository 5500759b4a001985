"""A hook for MkDocs, which does not know the Sphinx roles in our docstrings."""

import re


def on_page_content(html: str, **_: object) -> str:
    """Show a reference such as :class:`~package.Name` as the bare name."""
    return re.sub(r":(?:class|meth|func|mod|data):<code>(?:~[\w.]*\.)?", "<code>", html)
