"""The folder that goes on `PYTHONPATH`. Any other module in it would shadow one of the user's."""

import os


def pythonpath() -> str:
    """`PYTHONPATH`, with this folder first."""
    folder, given = os.path.dirname(os.path.abspath(__file__)), os.environ.get("PYTHONPATH")
    others = given.split(os.pathsep) if given else []
    return os.pathsep.join([folder, *(path for path in others if path != folder)])
