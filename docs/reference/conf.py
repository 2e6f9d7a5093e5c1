"""Sphinx's settings for the Python API reference, which `./dev docs` builds."""

import re

from sphinx.application import Sphinx
from sphinx.ext.autodoc import MethodDocumenter

project = "Baton"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "py:obj"
html_show_copyright = False
html_show_sourcelink = False
html_theme = "nature"
toc_object_entries_show_parents = "hide"

autoclass_content = "both"
autodoc_default_options = {"members": True, "inherited-members": "dict,BaseException,OSError"}
autodoc_member_order = "groupwise"
autodoc_mock_imports = ["ray", "torch"]


class NanobindMethodDocumenter(MethodDocumenter):
    """Documents nanobind's methods as methods. Sphinx would take them for attributes."""

    objtype = "nanobindmethod"
    directivetype = "method"
    priority = 20

    @classmethod
    def can_document_member(cls, member: object, *details: object) -> bool:
        return type(member).__name__ in ("nb_method", "nb_func")

    def add_directive_header(self, signature: str) -> None:
        super().add_directive_header(signature)
        if type(self.object).__name__ == "nb_func":
            self.add_line("   :staticmethod:", self.get_sourcename())


def tidy_signature(
    app: Sphinx, kind: str, name: str, value: object, options: object, *parts: str | None
) -> tuple[str | None, ...]:
    """Removes `self` and the private module's name from the signatures that nanobind writes."""
    return tuple(part and re.sub(r"(?<=\()self(, )?|baton\._core\.", "", part) for part in parts)


def setup(app: Sphinx) -> None:
    app.add_autodocumenter(NanobindMethodDocumenter)
    app.connect("autodoc-process-signature", tidy_signature)
