"""How long a run trains: `train.steps`, or `train.epochs` and the size of its data."""

import math

from omegaconf import DictConfig, open_dict

from samrpo.config import Config, TrainConfig
from samrpo.errors import UserError
from samrpo.experiments.settings.overrides import Given

LENGTH_KEYS = ("train.steps", "train.epochs")


def choose_steps_or_epochs(settings: DictConfig, given: Given) -> None:
    """Choose steps or epochs. The one on the command line replaces the other; config files must not set both."""
    steps_given = given.get("train.steps") is not None
    epochs_given = given.get("train.epochs") is not None
    if steps_given and epochs_given:
        raise UserError("Give train.steps or train.epochs, not both. An evaluation takes neither.")
    train = settings.get("train")
    if not isinstance(train, DictConfig):
        return  # Validation reports this later.
    with open_dict(train):
        if steps_given:
            train.epochs = None
        elif epochs_given or train.get("steps") is None:
            train.steps = TrainConfig().steps  # With epochs, this only stands in until `with_steps` counts them.
        elif train.get("epochs") is not None:
            raise UserError(
                f"The config files set both train.steps={train.steps} and train.epochs={train.epochs}. "
                "Set one of them to null in yours, or give one on the command line."
            )


def with_steps(config: Config, problems: int) -> Config:
    """Convert `train.epochs` to `train.steps`. As in verl, an epoch is as many whole batches as the data holds."""
    train = config.train
    if train.epochs is None:
        return config
    steps_per_epoch = max(1, problems // train.prompts_per_step)
    steps = math.floor(round(train.epochs * steps_per_epoch, 6))  # Rounded first: 0.29 * 100 falls just short of 29.
    train = train.model_copy(update={"steps": max(1, steps)})
    return config.model_copy(update={"train": train})
