"""The Lightning module that fits a factorization (Zhu et al., Algorithm 1)."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from htl.factorization.divergence import check_divergence
from htl.factorization.objective import Factorization
from htl.factorization.rowwise import named_parameters
from htl.factorization.solvers import Automatic, Solver

HALVINGS = 4
"""Under a random loss, a task stops when its step has been halved this many times."""


class BlockSweep(torch.optim.Optimizer):
    """Zhu et al., Algorithm 1. It is an optimizer so that Lightning counts its steps."""

    def __init__(self, module: "CMF") -> None:
        super().__init__(module.model.storage.parameters(), {})
        self.module = module

    def step(self, closure: Any = None) -> Any:
        """Lines 3 to 5: the solver updates each factor in turn, with the others fixed."""
        if closure is not None:
            closure()
        module = self.module
        model, shares = module.model, module.active.double()
        if model.is_random:
            model.redraw(len(module.history))
            shares = shares * 0.5**module.waited
        for name in model.blocks:
            memory = module.memory.setdefault(name, {})
            norm, stalled = module.solver.update(model, name, shares, memory)
            module.gradient_norms[f"gradient_{name}"] = norm
            module.stalled |= stalled


class CMF(LightningModule):
    """Block-alternating minimisation for a batch of tasks. An epoch is one iteration.

    `make_cmf` builds one at its starting point. It logs the objective and each of its terms, as
    means over tasks, at the start (step 0) and after every iteration. It also logs the norm that
    each factor's gradient had just before that factor's update, and the mean of each of a loss's
    parameters.

    A random loss, or a sample of a relation's zeros, gets new random numbers for each iteration,
    and is always logged on the same further ones. Whenever that objective fails to fall by the
    tolerance, the task halves all its later steps, which averages over more draws.

    Args:
        model: The factors and the objective.
        solver: Minimises the objective in one factor.
        tolerance: A task stops once an iteration lowers its objective by less than this share.
            By default 1e-5 if all blocks are quadratic, 1e-3 under a random loss, 5e-3 where
            `Automatic` solves weighted least squares on large sparse matrices alone, and else 1e-4.

    Example:
        >>> from htl.factorization import Relation, make_cmf, train
        >>> cmf = make_cmf([Relation("G", "U", "V", 10 * torch.eye(3))], rank=3)
        >>> train(cmf)
        >>> cmf.converged.tolist(), round(cmf.history[-1]["objective"])
        ([True], 57)
    """

    active: Tensor
    """(tasks,), true until a task stops."""
    stalled: Tensor
    """(tasks,), true where a line search failed in the task's last iteration."""
    iterations: Tensor
    """(tasks,), how many iterations each task has taken."""
    objective: Tensor
    """(tasks,), after the last iteration."""
    lowest: Tensor
    """(tasks,), the lowest objective so far; or with sampled zeros or columns, the last."""
    waited: Tensor
    """(tasks,), the iterations since the objective last fell by enough; or under a random loss,
    all those in which it did not."""

    def __init__(
        self, model: Factorization, solver: Solver[Any], tolerance: float | None = None
    ) -> None:
        super().__init__()
        solver = solver.suited_to(model)
        solver.check(model)
        self.model, self.solver = model, solver
        self.is_quadratic = model.reduced and all(map(model.is_quadratic, model.updated))
        self.tolerance = self._default_tolerance() if tolerance is None else tolerance
        self.automatic_optimization = False
        self.gradient_norms: dict[str, Tensor] = {}
        self.memory: dict[str, dict[str, Any]] = {}
        self.history: list[dict[str, float]] = []
        """What was logged at each step."""
        all_tasks = torch.ones(
            model.tasks, dtype=torch.bool, device=next(model.parameters()).device
        )
        self.register_buffer("active", all_tasks)
        self.register_buffer("stalled", ~all_tasks)
        for name in ("iterations", "waited"):
            self.register_buffer(name, torch.zeros_like(all_tasks, dtype=torch.int64))
        for name in ("objective", "lowest"):
            self.register_buffer(name, torch.zeros_like(all_tasks, dtype=torch.float64))

    def _default_tolerance(self) -> float:
        relations = self.model.relations
        if any(relation.form.is_random for relation in relations):
            return 1e-3
        is_als = all(relation.is_large_least_squares for relation in relations)
        if (
            is_als
            and isinstance(self.solver, Automatic)
            and len(self.model.updated) == len(self.model.factors)
        ):
            return 5e-3
        return 1e-5 if self.is_quadratic else 1e-4

    @property
    def converged(self) -> Tensor:
        """(tasks,), true for the tasks that stopped at the tolerance."""
        return ~self.active & ~self.stalled

    def configure_optimizers(self) -> BlockSweep:
        return BlockSweep(self)

    def train_dataloader(self) -> list[int]:
        return [0]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["cmf"] = {"format_version": 1, "memory": self.memory, "history": self.history}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.memory, self.history = checkpoint["cmf"]["memory"], checkpoint["cmf"]["history"]
        # A checkpoint need not hold the state of a user's loss or regularizer.
        present = self.model.term_modules.state_dict(prefix="model.term_modules.")
        present |= self.model.loss_storage.state_dict(prefix="model.loss_storage.")
        checkpoint["state_dict"] = present | checkpoint["state_dict"]
        for name in self.model.factors:
            self.model.moved(name)

    def on_train_start(self) -> None:
        if not self.history:
            self._evaluate()
            self.lowest = self.objective
        for step in range(len(self.history)):
            self._log(step)

    def training_step(self, batch: int) -> None:
        """One iteration of Algorithm 1, and its test of convergence (line 6)."""
        if self.active.any():
            self.stalled &= ~self.active
            optimizer = self.optimizers()
            assert not isinstance(optimizer, list)
            optimizer.step()
            self.iterations += self.active
            self._evaluate()
            self._log(len(self.history) - 1)
            self._test_convergence()
        if not self.active.any():
            self.trainer.should_stop = True

    def _test_convergence(self) -> None:
        gained = self.lowest - self.objective > self.tolerance * self.objective.abs()
        # A step on a sample can raise the objective at first. Coming down from there is a gain.
        is_sampled = any(r.shortcuts.sampler or r.sampling for r in self.model.relations)
        self.lowest = self.objective if is_sampled else self.lowest.minimum(self.objective)
        if self.model.is_random:
            self.waited += ~gained & self.active
            self.active &= self.waited < HALVINGS
            self.stalled.zero_()  # a line search may fail on one draw, which proves nothing
            return
        self.waited = torch.where(gained, 0, self.waited + 1)
        self.active &= self.waited < self.solver.patience + self.solver.retries * self.stalled
        # An optimizer that ends above its lowest point by more than noise has not converged.
        self.stalled |= ~self.active & (self.objective - self.lowest > 0.01 * self.lowest.abs())

    @torch.no_grad()
    def _evaluate(self) -> None:
        self.model.redraw(0)
        terms = self.model.terms()
        self.objective = torch.stack(list(terms.values())).sum(0)
        values = terms | {"objective": self.objective} | self.gradient_norms
        for block, relation in self.model.trained_losses.items():
            flat = self.model.variable(block).mean(0).double()
            for name, value in named_parameters(relation, flat).items():
                values[f"{block}.{name}"] = value.mean().expand_as(self.objective)
        stacked = torch.stack(list(values.values()))
        means = stacked.mean(1)
        logged, least = (
            dict(zip(values, each, strict=True))
            for each in torch.stack([means, stacked.amin(1)]).tolist()  # one wait for a GPU
        )
        start = sum(abs((self.history or [logged])[0][name]) for name in terms)
        negative = {name: term for name, term in terms.items() if least[name] < 0}
        check_divergence(self.model, list(terms), negative, logged, start)
        self.trainer.callback_metrics.update(zip(logged, means, strict=True))
        self.history.append(logged)

    def _log(self, step: int) -> None:
        for logger in self.loggers:
            logger.log_metrics(self.history[step], step=step)
