"""A job that logs to the same Weights & Biases run each time that it is started.

WANDB_MODE=offline python examples/resumable_wandb_run.py RUN_FOLDER
"""

import sys
from dataclasses import dataclass

from aioresilient.integrations.wandb import init_wandb


@dataclass
class Config:
    learning_rate: float = 0.1
    steps: int = 5


def main(folder: str) -> None:
    config = Config()
    run = init_wandb(config, folder=folder, project="examples")  # None on all ranks but the first.
    weight = 1.0
    for _ in range(config.steps):
        weight -= config.learning_rate * 2 * weight
        if run:
            run.log({"loss": weight**2})
    if run:
        print(run.id)
        run.finish()


if __name__ == "__main__":
    main(sys.argv[1])
