"""All facts, each collected once and only if a check asks for it."""

from functools import cached_property

from doctor.facts.compiler import Compiler, collect_compiler
from doctor.facts.cpu import Cpu, collect_cpu
from doctor.facts.cuda_runtime import RuntimeNeed, collect_runtime_needs
from doctor.facts.extension import Extension, collect_extension
from doctor.facts.gpu import Driver, Torch, collect_driver, collect_torch
from doctor.facts.memory import Memory, collect_memory


class Machine:
    @cached_property
    def cpu(self) -> Cpu:
        return collect_cpu()

    @cached_property
    def memory(self) -> Memory:
        return collect_memory()

    @cached_property
    def extension(self) -> Extension:
        return collect_extension(self.cpu)

    @cached_property
    def driver(self) -> Driver:
        return collect_driver()

    @cached_property
    def torch(self) -> Torch | None:
        return collect_torch(self.driver)

    @cached_property
    def runtime_needs(self) -> list[RuntimeNeed] | None:
        return collect_runtime_needs()

    @cached_property
    def compiler(self) -> Compiler | None:
        return collect_compiler()
