"""Warning of a call's options that have no effect, by the rules that the command line uses."""

import logging

from aioresilient._model.option_rules import RULES, Usage, check_options
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._sources import hub_env

_logger = logging.getLogger("aioresilient")
_OPTIONS = [name for name in RULES if hasattr(Request, name)]


def warn_of_ignored_options(request: Request, settings: Settings, command: str) -> None:
    """`command` is the one that does what the call does."""
    if request.held is not None:  # The options are an integration's, and not the user's.
        return
    given = {name: value for name in _OPTIONS if (value := getattr(request, name))}
    if any(RULES[name] for name in given):
        usage = Usage(command, given, request.sources, settings.endpoint or hub_env.endpoint())
        for warning in check_options(usage):
            _logger.warning("%s", warning)
