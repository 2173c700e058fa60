"""The search around one text: find the words that matter, change them, and shrink the finding.

Each stage is a generator, which yields the texts that it wants judged and is sent the verdicts.
So it reads as a plain loop, and the texts of many searches still reach the model in one batch.
"""

import heapq
from collections.abc import Generator, Sequence

import numpy as np

from ..._status import Status
from ..oracle import Verdict
from .edits import Swaps, pieces_of, promise, shuffled, variants
from .effects import ABSENT, Edit, Effects

Stage = Generator[list[str], list[Verdict], None]
Mutant = tuple[Edit, ...]

#: After so many rounds that brought no new mutant, all are taken to have been tried.
_PATIENCE = 12
#: A text with more words than fit in so many mutants is surveyed by leaving out parts of it.
_LONG = 8
#: A round asks for one mutant more with every so many queries.
_GROWTH = 16


class TextSearch:
    """`run` fills in the attributes.

    Attributes:
        original: The verdict on the text itself.
        witness: The finding, or the mutant that gave NaN, or else no edits.
        verdict: That on the witness.
        queries: All that were made.
        searched: Those that were made before shrinking.
    """

    def __init__(
        self, rng: np.random.Generator, text: str, kinds: Sequence[str], swaps: Swaps, budget: int
    ) -> None:
        self._rng, self._pieces, self._budget = rng, pieces_of(text), budget
        self._swaps = swaps
        self._sites = [
            (place, kind)
            for place, piece in enumerate(self._pieces)
            for kind in kinds
            if variants(piece, kind, swaps)
        ]
        self._promise = np.array([promise(self._pieces[p], kind) for p, kind in self._sites])
        self._effects = Effects(self._promise)
        self._variants: dict[int, list[str]] = {}
        #: For each site that has one, its first variant that no mutant has had.
        self._untried = dict.fromkeys(range(len(self._sites)), 0)
        self._seen: dict[str, Verdict] = {}
        self._proposed = {text}
        self.original: Verdict | None = None
        self.witness: Mutant = ()
        self.status, self.queries, self.searched, self.rounds = Status.UNTESTED, 0, 0, 0

    @property
    def verdict(self) -> Verdict:
        return self._seen[self.text(self.witness)]

    def text(self, mutant: Mutant) -> str:
        pieces = self._pieces.copy()
        for site, variant in mutant:
            place, _ = self._sites[site]
            pieces[place] = "" if variant == ABSENT else self._variants_of(site)[variant]
        return "".join(pieces)

    def run(self, limit: int, target: int | None, *, shrink: bool) -> Stage:
        yield from self._ask([()])
        self.original = self.verdict
        if not self.original.valid:
            self.status = Status.INVALID
        elif self.original.label == target:
            self.status = Status.ALREADY_TARGET
        elif self.original.hit:
            self.status = Status.FOUND
        else:
            yield from self._survey(limit)
            yield from self._mutate(limit)
        self.searched = self.queries
        while self.status == Status.FOUND:
            yield from self._put_back()
            size = len(self.witness)
            if shrink and size > 1:
                yield from self._mutate(size - 1)
            if len(self.witness) == size:
                break

    def _survey(self, limit: int) -> Stage:
        """Halves the part whose absence gained most, until a few such parts fit in one mutant."""
        likeliest = {self._sites[site][0]: site for site in np.argsort(self._promise, stable=True)}
        words = [Edit(int(likeliest[place]), ABSENT) for place in sorted(likeliest)]
        if self._promise[[word.site for word in words]].sum() <= _LONG * limit:
            return
        parts, found = [(0.0, 0, tuple(words))], 0
        while parts and found < 2 and self.queries + 2 <= self._budget // 3:
            part = heapq.heappop(parts)[2]
            if len(part) <= limit:
                found += 1
                continue
            halves = part[: len(part) // 2], part[len(part) // 2 :]
            yield from self._ask(halves)
            for half in halves:
                heapq.heappush(parts, (-self._gain(half), len(half), half))

    def _mutate(self, limit: int) -> Stage:
        """Until a mutant of at most `limit` edits meets the goal."""
        idle = 0
        while self._sites and limit and self.queries < self._budget and idle < _PATIENCE:
            mutants = self._propose(limit, idle)
            idle = 0 if mutants or self._untried else idle + 1
            self.rounds += bool(mutants)
            yield from self._ask(mutants)
            for mutant in mutants:
                self._record(mutant)
            if self.status == Status.FOUND and len(self.witness) <= limit:
                return

    def _propose(self, limit: int, idle: int) -> list[Mutant]:
        """New mutants, each of the edits that are best in one draw from the belief."""
        untried = [Edit(*each) for each in self._untried.items()]
        edits, mean, deviation = self._effects.belief(untried)
        count = min(1 + self.queries // _GROWTH, self._budget - self.queries)
        # A search that repeats itself draws more widely.
        draws = mean + 1.5**idle * deviation * self._rng.standard_normal((count, len(edits)))
        mutants, is_open = [], np.arange(len(edits)) < len(untried)
        for effects in draws:
            mutant = self._best(edits, effects, limit)
            if self.text(mutant) in self._proposed and is_open.any():
                effects[np.where(is_open, effects, -np.inf).argmax()] = np.inf
                mutant = self._best(edits, effects, limit)
            if (text := self.text(mutant)) not in self._proposed:
                self._proposed.add(text)
                mutants.append(mutant)
            for edit in mutant:
                if self._untried.get(edit.site) == edit.variant:
                    place = edits.index(edit)
                    edits[place] = self._next(edit)
                    is_open[place] = edits[place] != edit
        return mutants

    def _next(self, edit: Edit) -> Edit:
        """The variant that is now its site's first untried, or this one if it was the last."""
        if edit.variant + 1 == len(self._variants_of(edit.site)):
            del self._untried[edit.site]
            return edit
        self._untried[edit.site] += 1
        return Edit(edit.site, edit.variant + 1)

    def _best(self, edits: Sequence[Edit], effects: np.ndarray, limit: int) -> Mutant:
        """The edits that help most, with one at most in a word."""
        chosen: dict[int, Edit] = {}
        for i in np.argsort(-effects):
            if len(chosen) == limit or (chosen and effects[i] <= 0):
                break
            chosen.setdefault(self._sites[edits[i].site][0], edits[i])
        return tuple(chosen.values())

    def _put_back(self) -> Stage:
        """Undoes each edit that the finding can do without, the least promising first."""
        size = len(self.witness) + 1
        while 1 < len(self.witness) < size:
            size = len(self.witness)
            for edit in self.witness[::-1]:
                fewer = tuple(other for other in self.witness if other != edit)
                if self.queries < self._budget or self.text(fewer) in self._seen:
                    yield from self._ask([fewer])
                    self._record(fewer)

    def _ask(self, mutants: Sequence[Mutant]) -> Stage:
        new = {text: each for each in mutants if (text := self.text(each)) not in self._seen}
        if new:
            self._seen |= zip(new, (yield list(new)), strict=True)
            self.queries += len(new)
        for mutant in filter(None, mutants):
            self._effects.observe(mutant, self._gain(mutant))

    def _gain(self, mutant: Mutant) -> float:
        assert self.original is not None
        gain = float(self._seen[self.text(mutant)].progress) - float(self.original.progress)
        return gain if np.isfinite(gain) else 0.0

    def _record(self, mutant: Mutant) -> None:
        """Keeps the gravest thing that a mutant within the limit has shown."""
        verdict, is_found = self._seen[self.text(mutant)], self.status == Status.FOUND
        if verdict.hit and not (is_found and len(self.witness) <= len(mutant)):
            self.status, self.witness = Status.FOUND, mutant
        elif is_found or self.status == Status.UNDEFINED:
            return
        elif not verdict.valid:
            self.status, self.witness = Status.UNDEFINED, mutant
        elif self.status != Status.TIED:
            self.status = Status.TIED if verdict.is_past else Status.NOT_FOUND

    def _variants_of(self, site: int) -> list[str]:
        if site not in self._variants:
            place, kind = self._sites[site]
            ways = variants(self._pieces[place], kind, self._swaps)
            self._variants[site] = shuffled(self._rng, ways)
        return self._variants[site]
