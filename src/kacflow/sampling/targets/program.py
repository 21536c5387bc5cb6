"""A target made ready for the chains: its shape, its bounds and its compiled kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kacflow.compiler.blame import describe_exception
from kacflow.compiler.cuda.device import open_device
from kacflow.compiler.forms import Form, form_of, parameter_slots, widening
from kacflow.compiler.structure import call_by_name, pack, unpack
from kacflow.engine.devices import fault_advice, uses_gpu
from kacflow.engine.kernels import Kernel, check_backend, compiled_kernel, python_kernel
from kacflow.errors import ModelError
from kacflow.filtering.model import defines, memo_of
from kacflow.filtering.program import replay, show
from kacflow.filtering.shapes import stored_form
from kacflow.laws.generator import Generator
from kacflow.laws.law import draw, has_density
from kacflow.sampling.targets import kernel
from kacflow.sampling.targets.kernel import N_SCORES, Inputs, Named, Plan
from kacflow.sampling.targets.space import Space, declared_bounds, support, whole_columns
from kacflow.sampling.targets.target import Target, check_target


class Program:
    """A target's kernel, with the inputs that it reads. One run at a time."""

    def __init__(self, target: Target, backend: str = "compiled", device: str = "cpu") -> None:
        check_target(target)
        check_backend(backend)
        self.target, self.owner, self.backend = target, type(target).__name__, backend
        self.device = open_device() if uses_gpu(device, backend) else None
        self.has_prior, self.proposes = defines(target, "prior"), defines(target, "proposal")
        self.inputs = Inputs(parameters=parameter_slots(target), stop=getattr(target, "n_rows", 0))
        first_plan, first_law = self._probe()
        memo, key = memo_of(first_plan.target), (first_plan, backend, device)

        def build(point: Form) -> tuple[Plan, Kernel]:
            plan = first_plan._replace(point=point)
            return plan, self._make_kernel(plan, backend)

        found: tuple[Plan, Kernel] = memo.get(key) or widening(build, first_plan.point)
        self.plan, self.kernel = found
        if self.kernel.reusable:
            memo[key] = found
        self.point, self.size = self.plan.point, self.plan.point.size
        self._check_prior()
        self.space = self._space(first_law)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds its own, for all the rows."""
        return Program, (self.target, self.backend)

    def _in_python(self, name: str, call: Callable[[], Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return call()
        except Exception as error:
            raise ModelError(f"{self.owner}.{name} failed: {describe_exception(error)}") from error

    def _probe(self) -> tuple[Plan, Any]:
        """Draw one point and propose another, to learn their forms."""
        named = Named(Generator.seeded(0))

        def law_and_draw(name: str, *leading: Any) -> tuple[Any, Any]:
            method = getattr(self.target, name)
            law = self._in_python(name, lambda: call_by_name(method, named, *leading))
            return law, self._in_python(name, lambda: draw(law, named.rng))

        name = "prior" if self.has_prior else "initial"
        law, theta = law_and_draw(name)
        point = stored_form(form_of(theta), theta, name)
        proposal_is_law = False
        if self.proposes:
            values = np.empty(point.size)
            pack(point, theta, values)
            proposal, moved = law_and_draw("proposal", unpack(point, values))
            self._in_python("proposal", lambda: pack(point, moved, values))
            proposal_is_law = has_density(form_of(proposal))
        prior_is_law = self.has_prior and has_density(form_of(law))
        return Plan(form_of(self.target), point, prior_is_law, proposal_is_law), law

    def _make_kernel(self, plan: Plan, backend: str) -> Kernel:
        function = kernel.build_kernel(plan)
        if backend == "python":
            return python_kernel(function, self.inputs, plan.point.size + N_SCORES)
        if self.device is not None:
            from kacflow.sampling.targets.device_walk import walking_kernel

            return walking_kernel(function)
        return compiled_kernel(function, reorders_sums=True)

    def _check_prior(self) -> None:
        plan = self.plan
        stays_on_its_set = self.proposes and whole_columns(plan.point).all()
        if self.has_prior and not (plan.prior_is_law or plan.has("log_prior") or stays_on_its_set):
            raise ModelError(
                f"{self.owner}.prior gives a value, so it needs a method `log_prior`. Only a "
                "uniform draw of integers, with a `proposal` that stays among them, can do without."
            )

    def _space(self, law: Any) -> Space:
        if self.proposes:
            if self.plan.has("bounds"):
                raise ModelError(
                    f"{self.owner}.bounds serves only the default moves. With a `proposal`, "
                    "return -inf from `log_prior` outside them."
                )
            return Space.unbounded(self.size)
        low, high, _ = Space.unbounded(self.size)
        if self.plan.has("bounds"):
            low, high = declared_bounds(self.target, self.size)
        elif self.plan.prior_is_law:
            low, high = support(law)
        return Space.between(low, high, self.point)

    def fault(self, code: int, columns: np.ndarray) -> ModelError:
        """Say which method failed and at which point, by running it again in plain Python."""
        has = self.plan.has
        name = {
            kernel.DRAW: "prior" if self.has_prior else "initial",
            kernel.PROPOSE: "proposal",
            kernel.PRIOR: "log_prior" if has("log_prior") else "prior",
            kernel.SCORE: "log_term" if has("log_term") else "log_likelihood",
        }[code]
        action, scores = kernel.target_actions(self.plan)[code], code >= kernel.PRIOR
        given = self.target, self.inputs.first, self.inputs.stop
        last_advice = fault_advice(self.kernel, 'Try backend="python".')
        problem, advice, cause = replay(action, columns, given, scores, last_advice)
        if scores and cause is None:
            problem = "returned NaN or +inf"
        place = f" at theta={show(unpack(self.point, columns))}" * (code != kernel.DRAW)
        error = ModelError(f"{self.owner}.{name} {problem}{place}.{advice}")
        error.__cause__ = cause
        return error
