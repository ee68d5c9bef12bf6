"""`clquant replay`: one saved or built-in case, on any device or as golden vectors."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from clquant import _core
from clquant.rig import _case_file, _cases, _golden, _runs, _subjects
from clquant.rig._case import Case, arrays_in
from clquant.rig._console import say
from clquant.rig._endings import CommandError, Exit
from clquant.rig._expectation import Expectation, expectation_of
from clquant.rig._runs import Run
from clquant.rig._worker import Worker


class _Found(NamedTuple):
    case: Case
    expectation: Expectation
    variant: str | None
    """The one that it failed in, or that follows its id."""


def _found(name: str) -> _Found:
    if not Path(name).exists():
        wanted, _, variant = name.partition("@")
        case = next((case for case in _cases.each_case() if case.id == wanted), None)
        if not case:
            message = f"{name} is neither a file nor an id that `clquant conform --list` gives"
            raise CommandError(Exit.USAGE, message)
        return _Found(case, expectation_of(case), variant or None)
    try:
        saved = _case_file.load(Path(name))
    except ValueError as error:
        raise CommandError(Exit.USAGE, str(error)) from error
    run, outcome = saved.failure.run, saved.failure.outcome
    say(f"saved as {outcome.status} on {saved.device_name}: {outcome.message}")
    current = _core.kernel_sources()
    for path, text in saved.sources.items():
        if current.get(path) != text:
            say(f"{path} has changed since then, and this installation's is used")
    return _Found(run.case, saved.failure.expectation, run.variant)


def _variants(offered: list[str], forced: str | None, usual: str | None) -> list[str]:
    if forced and forced not in offered:
        message = f"the device has no variant {forced} for this case. It has {', '.join(offered)}"
        raise CommandError(Exit.USAGE, message)
    wanted = forced or usual
    if wanted in offered:
        return [str(wanted)]
    if wanted:
        say(f"the device has no variant {wanted}, so each that it has is run")
    return offered


def replay(options: Namespace) -> Exit:
    if options.format and not options.export:
        raise CommandError(Exit.USAGE, "--format needs --export FOLDER")
    case, expectation, usual = _found(options.case)
    arrays = arrays_in(case.arguments).items()
    say(f"{case.op}({', '.join(f'{name} {x.dtype} {list(x.shape)}' for name, x in arrays)})")
    if options.export:
        _golden.export(options.export, case, expectation, options.format or [*_golden.FORMATS])
        say(f"golden vectors are in {options.export}")
        return Exit.PASSED
    _runs.check_settings()
    table, failures = _subjects.variant_table(case), []
    with Worker(options.timeout) as worker:
        device = _runs.opened(worker, options.device, [table])
        say(_runs.device_line(device))
        for variant in _variants(_runs.variants_of(device, table), options.variant, usual):
            run = Run(case, table, variant)
            outcome = _runs.attempt(worker, options.device, run, expectation)
            failures += [outcome] * outcome.failed
            say(f"{outcome.status.upper()} {run.id}{': ' * outcome.failed}{outcome.message}")
    _runs.check_machine(device, failures)
    return _runs.exit_for(each.status for each in failures)
