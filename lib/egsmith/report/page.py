"""A run's report: one HTML file that needs no other, and has no script."""

from importlib import resources

from egsmith.report import charts, wording
from egsmith.report.facts import RunFacts
from egsmith.report.svg import to_svg
from egsmith.report.usage import usage_by_step


def render_page(facts: RunFacts) -> str:
    return render(_read_template("report.html"), facts=facts, steps=usage_by_step(facts.usage))


def render(template: str, **values: object) -> str:
    """Fill in a template, which may use the macros of `parts.html`. Values are escaped."""
    # Every run imports this module for its steps, but only one job renders.
    import jinja2
    from markupsafe import Markup

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number="{:,.0f}".format,
        counted=wording.counted,
        duration=wording.duration,
        percent=wording.percent,
        size=wording.file_size,
        small=wording.small,
        svg=lambda canvas: Markup(to_svg(canvas)) if canvas else "",
    )
    environment.globals.update(charts=charts)
    return environment.from_string(template).render(values)


def _read_template(name: str) -> str:
    return (resources.files("egsmith.report") / "templates" / name).read_text("utf-8")
