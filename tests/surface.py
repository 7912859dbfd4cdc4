"""The public names with their parameters, and the commands with their flags."""

import inspect

import typer

import recmill
from recmill import image, interop
from recmill.cli.main import app

_MADE_BY_RECMILL = (recmill.Dataset, recmill.Loader, recmill.Result, Exception)


def _parameters(function):
    """Each as `name`, `name=default` or, if keyword-only, `*name=default`."""
    return [
        "*" * (each.kind == each.KEYWORD_ONLY)
        + each.name
        + f"={each.default!r}" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def functions():
    found = {}
    for prefix, module in (("rm", recmill), ("image", image), ("interop", interop)):
        for name in module.__all__:
            value = getattr(module, name)
            is_opaque = inspect.isclass(value) and issubclass(value, _MADE_BY_RECMILL)
            found[f"{prefix}.{name}"] = [] if is_opaque else _parameters(value)
            for member, method in vars(value).items() if inspect.isclass(value) else ():
                if not member.startswith("_") and (
                    inspect.isroutine(method) or isinstance(method, property)
                ):
                    is_property = isinstance(method, property)
                    found[f"{prefix}.{name}.{member}"] = (
                        [] if is_property else _parameters(getattr(value, member))
                    )
    return found


def commands():
    return {
        name: [
            flag
            for each in command.params
            for flag in each.opts + each.secondary_opts
            if flag[0] == "-"
        ]
        for name, command in typer.main.get_command(app).commands.items()
    }
