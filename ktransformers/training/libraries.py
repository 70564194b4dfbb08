"""The packages of the train extra."""

from importlib import metadata

from packaging.requirements import Requirement

from doctor.cures import pip_install
from kt_machine.machine import Machine
from ktransformers.errors import MachineError

_FOR_TABLES = "datasets"  # JSON and plain text are read without it


def check_libraries(machine: Machine, tables: bool = False) -> None:
    """The cure names them, since on the public index our own name and its extras are another project's."""
    if unmet := [wanted for wanted in unmet_requirements() if tables or Requirement(wanted).name != _FOR_TABLES]:
        what = "Training on CSV, Parquet or a data set" if tables else "Training"
        raise MachineError(
            f"{what} needs the packages of the train extra. Install them:\n  {pip_install(machine.host, *unmet)}"
        )


def unmet_requirements() -> list[str]:
    return [f"{wanted.name}{wanted.specifier}" for wanted in _of_the_extra() if not _is_met(wanted)]


def _of_the_extra() -> list[Requirement]:
    every = map(Requirement, metadata.requires("ktransformers") or ())
    return [wanted for wanted in every if wanted.marker and wanted.marker.evaluate({"extra": "train"})]


def _is_met(wanted: Requirement) -> bool:
    try:
        return wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False
