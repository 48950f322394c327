"""Text, HTML and Verilog from templates. An HTML report's template extends "page.html"."""

from functools import cache
from typing import Any

import jinja2

from streamhw.util.wording import counted, fca_count, scaled, times


def render(package: str, template: str, /, **values: Any) -> str:
    """A template from the package's `templates` folder. Values are escaped in HTML."""
    return _environment(package).get_template(template).render(**values).rstrip()


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*map(jinja2.PackageLoader, (package, __package__))]),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "fca_count": fca_count,
        "number": format,
        "scaled": scaled,
        "times": times,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
