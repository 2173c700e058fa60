"""`brink verify`: VNN-LIB instances, decided one after another by one solver."""

import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np

import zono_jax
from spec_jax.formulas import Query, Witness
from zono_jax._schedule import Decision, Problem

from ..._base.blame import blame, refusals
from ..._base.deadline import within
from ..._base.errors import InputError
from ..._formats.vnnlib.answer import format_answer
from ..._formats.vnnlib.syntax import read_text, timeout_word
from ..._runner import once
from ..branching import Decider
from .instance import Instance, open_instance
from .listing import Task
from .networks import model_of

DEFAULT_TIMEOUT = 300.0
_VERDICTS = {"verified": "unsat", "falsified": "sat", "unknown": "unknown", "timeout": "timeout"}
_ONLY_REAL = "with --arithmetic real, unsat holds for real numbers, and float32 may break it"
_STUCK = "an input is safe by only {:.1e}, and the bound on the network's rounding errors is larger"
_TRY_REAL = "; --arithmetic real leaves those out"
_SAVED = ("verdict", "text", "seconds", "compile_seconds", "subproblems", "warning")


@dataclasses.dataclass(frozen=True)
class Answer:
    """What became of a task.

    Attributes:
        verdict: "sat", "unsat", "unknown", "timeout" or "error".
        text: The verdict and the witness, in the form of the query's version.
        seconds: What counted against the limit: reading and solving, without compiling.
        error: Why the instance was refused.
        warning: What is odd about it.
    """

    task: Task
    verdict: str
    text: str
    seconds: float = 0.0
    compile_seconds: float = 0.0
    subproblems: int = 0
    query: Query | None = None
    witness: Witness | None = None
    error: str = ""
    warning: str = ""


class _Late(Exception):
    """The deadline has passed, which says nothing of the instance, so no answer is saved."""


class _Differs(Exception):
    """The import is not the file's function, so a search of it is in vain."""


class Solver:
    """Keeps what it has compiled, for later instances of the same shape.

    `deadline` is the `time.monotonic()` at which all work stops, compiling too.
    """

    def __init__(
        self,
        *,
        timeout: float | None,
        seed: int,
        deadline: float,
        output: str | None,
        real: bool = False,
    ) -> None:
        self._timeout, self._seed, self._decider = timeout, seed, Decider()
        self._deadline, self._output, self._real = deadline, output, real
        if real and jax.default_backend() == "tpu":
            raise InputError(
                "--arithmetic real needs float64, which a TPU lacks; set JAX_PLATFORMS=cpu"
            )

    def prepare(self, task: Task) -> None:
        """Compiles for the task, as far as the deadline lets it."""

        def work() -> None:
            instance = open_instance(task, output=self._output)
            with _analysing(task), self._arithmetic(instance) as problems:
                self._decider.prepare(instance.f, problems)
            if instance.problems:
                # For the compilation alone, so on zeros, which the file need not accept.
                with contextlib.suppress(InputError):
                    instance.find_difference(np.zeros_like(instance.probes(0)[1]))

        within(self._deadline - time.monotonic(), work)

    def solve(self, task: Task, *, startup: float = 0.0) -> Answer:
        """`startup` is time already spent. It counts, but never takes the limit's last second."""
        limit = self._limit(task)
        start = time.monotonic() - min(startup, max(limit - 1, 0))
        compiled = self._decider.compile_seconds
        answer = self._solve(task, start + limit)
        compiled = self._decider.compile_seconds - compiled
        seconds = time.monotonic() - start - compiled
        return dataclasses.replace(answer, seconds=seconds, compile_seconds=compiled)

    def solve_all(self, tasks: Sequence[Task]) -> list[Answer]:
        """A refused instance gets the verdict "error", and does not stop the others."""
        answers = []
        for number, task in enumerate(tasks, 1):
            try:
                answer = self._solve_once(task)
            except InputError as error:
                answer = Answer(task, "error", "error", error=str(error))
            except _Late:
                answer = Answer(task, "timeout", timeout_word(task.query))
            answers.append(answer)
            files = f"{task.files(short=True)} {task.query.name}"
            about = answer.error or f"{answer.seconds:.2f} s {files}"
            print(f"{number}/{len(tasks)} {answer.verdict} {about}", file=sys.stderr, flush=True)
        return answers

    def _solve_once(self, task: Task) -> Answer:
        """The answer that an interrupted run saved for the same files, or else a new one."""
        if (inputs := within(self._deadline - time.monotonic(), lambda: self._key(task))) is None:
            raise _Late

        def work() -> dict[str, np.ndarray]:
            answer = self.solve(task)
            if answer.verdict == "timeout" and time.monotonic() > self._deadline:
                raise _Late
            saved = {name: getattr(answer, name) for name in _SAVED}
            saved |= answer.witness._asdict() if answer.witness else {}
            return {name: np.array(value) for name, value in saved.items()}

        saved = {name: array.tolist() for name, array in once("verifying", inputs, work).items()}
        texts = [saved.pop(name) for name in Witness._fields if name in saved]
        return Answer(task, witness=Witness(*texts) if texts else None, **saved)

    def _key(self, task: Task) -> tuple[object, ...]:
        """All that decides the answer."""
        parts: list[object] = []
        for given in task.networks:
            parts += filter(None, (model_of(given).SerializeToString(), given.name, self._output))
        parts += ["real"] if self._real else []
        with blame(task.query):
            return *parts, read_text(task.query), self._limit(task), self._seed

    def _limit(self, task: Task) -> float:
        return self._timeout or task.timeout or DEFAULT_TIMEOUT

    def _solve(self, task: Task, limit: float) -> Answer:
        read = functools.partial(open_instance, task, output=self._output)
        instance = within(min(limit, self._deadline) - time.monotonic(), read)
        answer = None
        if instance is not None and (left := limit - time.monotonic()) > 0:
            work = functools.partial(self._answer, task, instance, left)
            answer = within(self._deadline - time.monotonic(), work)
        return answer or Answer(task, "timeout", timeout_word(task.query))

    def _answer(self, task: Task, instance: Instance, seconds: float) -> Answer:
        if not instance.problems:
            doubt = f"{task.query}: its assertions contradict each other, whatever the network"
            return Answer(task, "unsat", "unsat", warning=doubt)
        query = instance.encoding.query
        try:
            with _analysing(task):
                verdict, witness, decision = self._decide(instance, seconds)
        except _Differs as difference:
            warning = f"{difference}, so nothing can be proved about it"
            return Answer(task, "unknown", "unknown", query=query, warning=warning)
        warning = _ONLY_REAL if self._real and verdict == "unsat" else ""
        if decision.stuck_at is not None:
            warning = _STUCK.format(decision.stuck_at) + ("" if self._real else _TRY_REAL)
        if not instance.encoding.reads_outputs:
            warning = f"{task.query}: it asserts nothing of the outputs; is it cut short?"
        return Answer(
            task,
            verdict,
            format_answer(query, verdict, witness),
            subproblems=decision.subproblems,
            query=query,
            witness=witness,
            warning=warning,
        )

    def _decide(self, instance: Instance, seconds: float) -> tuple[str, Witness | None, Decision]:
        """The verdict, the witness, and how the search went. onnxruntime judges both."""
        end = time.monotonic() + seconds
        indices, probes = instance.probes(self._seed)
        witness = instance.encoding.witness_among(indices, probes, instance.run_files)
        if witness is not None and not self._real:
            return "sat", witness, Decision("falsified")
        witness = None  # Over the reals, a property may hold although float32 breaks it.

        @functools.cache
        def check_import() -> None:
            if difference := instance.find_difference(probes):
                raise _Differs(difference)

        def accept(index: int, x: np.ndarray, _: np.ndarray) -> bool:
            if not (is_witness := instance.witness_at(index, x) is not None):
                check_import()
            return is_witness

        if instance.is_ruled_out_by_slopes():
            check_import()
            return "unsat", None, Decision("verified")
        with self._arithmetic(instance) as problems:
            decision = self._decider.decide(
                instance.f, problems, timeout=end - time.monotonic(), seed=self._seed, accept=accept
            )
        verdict = _VERDICTS[decision.verdict]
        if verdict in ("unsat", "unknown"):
            check_import()
        if decision.problem is not None and decision.witness is not None:
            witness = instance.witness_at(decision.problem, decision.witness)
        assert (verdict == "sat") == (witness is not None), "the witness does not replay"
        return verdict, witness, decision

    @contextlib.contextmanager
    def _arithmetic(self, instance: Instance) -> Iterator[list[Problem]]:
        """The problems in the type of the search. A network computes in that of its input."""
        if not self._real:
            yield instance.problems
            return
        before = jax.config.read("jax_enable_x64")
        jax.config.update("jax_enable_x64", True)
        try:
            yield jax.tree.map(lambda x: x.astype(np.float64), instance.problems)
        finally:
            jax.config.update("jax_enable_x64", before)


def _analysing(task: Task) -> contextlib.AbstractContextManager[None]:
    return refusals(f"{task.files()}: cannot be analysed: ", zono_jax.UnsupportedOperation)
