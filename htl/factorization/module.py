"""The Lightning module that fits a factorization (Zhu et al., Algorithm 1)."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from htl.errors import InputError
from htl.factorization.model import Factorization
from htl.factorization.solvers import Solver


class BlockSweep(torch.optim.Optimizer):
    """One step updates each factor in turn. Being an optimiser makes Lightning count the steps."""

    def __init__(self, module: "CMF") -> None:
        super().__init__(module.parameters(), {})
        self.module = module

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if closure is not None:
            closure()
        module, model = self.module, self.module.model
        active = module.active
        for name in model.factors:
            block = model.block(name)
            module.gradient_norms[f"gradient_{name}"] = block.gradient_norm()
            point = module.solver.solve(block, active)
            block.commit(point.x, active)
            model.moved(name)
            module.stalled = torch.where(active, module.stalled | point.stalled, module.stalled)


class CMF(LightningModule):
    """Block-alternating minimisation for a batch of tasks. An epoch is one iteration.

    A task stops, and its factors stay as they are, once an iteration lowers its objective by less
    than ``tolerance`` times its value. The means over tasks of the objective and of each of its
    terms are logged at the start (step 0) and after every iteration, and so is the norm of each
    factor's gradient as its turn came.
    """

    active: Tensor
    """(tasks,), true until a task stops."""
    stalled: Tensor
    """(tasks,), true where a line search failed in the task's last iteration."""
    iterations: Tensor
    objective: Tensor

    def __init__(self, model: Factorization, solver: Solver[Any], tolerance: float = 1e-5) -> None:
        super().__init__()
        solver.check(model)
        self.model, self.solver, self.tolerance = model, solver, tolerance
        self.automatic_optimization = False
        self.gradient_norms: dict[str, Tensor] = {}
        everyone = torch.ones(model.tasks, dtype=torch.bool, device=next(model.parameters()).device)
        self.register_buffer("active", everyone)
        self.register_buffer("stalled", ~everyone)
        self.register_buffer("iterations", torch.zeros_like(everyone, dtype=torch.int64))
        self.register_buffer("objective", torch.zeros_like(everyone, dtype=torch.float64))

    @property
    def converged(self) -> Tensor:
        return ~self.active & ~self.stalled

    def configure_optimizers(self) -> BlockSweep:
        return BlockSweep(self)

    def train_dataloader(self) -> list[int]:
        return [0]

    def on_train_start(self) -> None:
        # Loading a checkpoint changes the factors behind the model's back.
        for name in self.model.factors:
            self.model.moved(name)
        self._evaluate()

    def training_step(self, batch: int) -> None:
        before = self.objective
        self.stalled &= ~self.active
        optimizer = self.optimizers()
        assert not isinstance(optimizer, list)
        optimizer.step()
        self.iterations += self.active
        self._evaluate()
        self.active &= before - self.objective > self.tolerance * self.objective.abs()
        if not self.active.any():
            self.trainer.should_stop = True

    def _evaluate(self) -> None:
        terms = self.model.terms()
        self.objective = torch.stack(list(terms.values())).sum(0)
        values = terms | {"objective": self.objective} | self.gradient_norms
        means = torch.stack(list(values.values())).mean(1)
        logged = dict(zip(values, means.tolist(), strict=True))
        for name, is_finite in zip(logged, means.isfinite().tolist(), strict=True):
            if not is_finite:
                raise InputError(f"the factorization diverged: {name} is {logged[name]}")
        self.trainer.callback_metrics.update(zip(logged, means, strict=True))
        for logger in self.loggers:
            logger.log_metrics(logged, step=self.global_step)
