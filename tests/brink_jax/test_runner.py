from types import SimpleNamespace
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from brink_jax import InputError, Runner, black_box, input_keys
from brink_jax._runner import Journal, ledger, once, recording
from brink_jax._runner.python import in_chunks

pytestmark = pytest.mark.versions


class Collatz(NamedTuple):
    key: jax.Array
    value: jax.Array
    steps: jax.Array
    done: jax.Array


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


@pytest.mark.parametrize("chunk", [1, 4, 100])
def test_map_keeps_order_and_traces_once(chunk):
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=1)
    def affine(scale, example):
        return {"y": scale * example[0] + example[1]}

    runner = Runner()
    x = np.arange(11, dtype=np.int32)
    result = runner.map(affine, np.int32(3), (x, x[::-1]), chunk=chunk, label="")
    np.testing.assert_array_equal(result["y"], 3 * x + x[::-1])
    assert min(runner.timing.values()) > 0


@pytest.mark.parametrize(("lanes", "steps"), [(1, 5), (4, 1), (7, 3), (50, 200)])
def test_lanes_give_each_example_its_own_result(lanes, steps):
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=1)
    def step(_, s):
        value = jnp.where(s.value % 2, 3 * s.value + 1, s.value // 2)
        return Collatz(s.key, value, s.steps + 1, value == 1)

    starts, keys = np.arange(1, 30, dtype=np.int32), input_keys(5, 29)
    counts, bits = Runner().lanes(
        lambda _, example: Collatz(*example, jnp.int32(0), example[1] == 1),
        step,
        lambda _, state: (state.steps, jax.random.bits(state.key)),
        (),
        (keys, starts),
        lanes=lanes,
        steps=steps,
        label="",
    )
    assert counts.tolist() == [collatz_steps(n) for n in range(1, 30)]
    np.testing.assert_array_equal(bits, jax.vmap(jax.random.bits)(keys))


def test_a_key_depends_on_its_index_alone():
    assert (input_keys(1, 3) == input_keys(1, 9)[:3]).all()
    assert (input_keys(1, 3) != input_keys(2, 3)).all()


def test_ragged_batches_are_refused():
    with pytest.raises(ValueError, match=r"\[2, 3\] rows"):
        Runner().map(lambda _, x: x, (), (np.zeros(2), np.zeros(3)), chunk=2, label="")


def collatz(runner, starts, **options):
    def step(_, s):
        value = jnp.where(s.value % 2, 3 * s.value + 1, s.value // 2)
        return Collatz(jax.random.fold_in(s.key, s.value), value, s.steps + 1, value == 1)

    return runner.lanes(
        lambda _, example: Collatz(*example, jnp.int32(0), example[1] == 1),
        step,
        lambda _, state: (state.steps, jax.random.bits(state.key)),
        (),
        (input_keys(5, len(starts)), starts),
        **options,
    )


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of compiled programs, and interrupts the one numbered `calls.stop`."""
    run, calls = Runner._run, SimpleNamespace(count=0, stop=None)

    def counted(self, *args):
        calls.count += 1
        if calls.count == calls.stop:
            raise KeyboardInterrupt
        return run(self, *args)

    monkeypatch.setattr(Runner, "_run", counted)
    return calls


def test_a_run_compiles_once_with_its_short_last_chunk(caplog):
    x = np.arange(23, dtype=np.float32)
    with jax.log_compiles():
        Runner().map(lambda _, x: jnp.sin(x), (), x, chunk=5)
    assert sum(record.message.startswith("Compiling") for record in caplog.records) == 1


def test_chunks_shrink_to_fit_the_memory(calls):
    def wide(_, x):
        return jnp.sort(jnp.sin(x * jnp.arange(25_000.0)))[100]

    x = np.arange(32, dtype=np.float32)
    roomy = Runner(devices=jax.local_devices()[:1]).map(wide, (), x)
    assert calls.count == 1
    tight = Runner(devices=jax.local_devices()[:1], memory=1_000_000).map(wide, (), x)
    # An example needs 100 kB at least.
    assert calls.count - 1 >= 4
    np.testing.assert_allclose(tight, roomy, atol=1e-5)


def test_an_interrupted_map_does_only_the_rest(tmp_path, calls):
    def halves(_, x):
        return {"half": (x / 2).astype(jnp.bfloat16), "odd": x % 2 == 1, "none": jnp.zeros(0)}

    x, one = np.arange(20), jax.local_devices()[:1]
    calls.stop = 4
    with pytest.raises(KeyboardInterrupt):
        Runner(tmp_path, devices=one).map(halves, (), x, chunk=4)
    for more in (4, 0):
        before, runner = calls.count, Runner(tmp_path, devices=one)
        result = runner.map(halves, (), x, chunk=2)
        assert calls.count - before == more
        assert result["half"].tolist() == (x / 2).tolist()
        assert result["odd"].tolist() == (x % 2 == 1).tolist()
        assert runner.seconds > 0


def test_searches_resume_from_where_their_lanes_were(tmp_path, calls):
    starts, one = np.array([27, 31, 41, 47, 6], np.int32), jax.local_devices()[:1]
    whole = collatz(Runner(devices=one), starts, lanes=5)
    needed, calls.stop = calls.count, calls.count + 80
    with pytest.raises(KeyboardInterrupt):
        collatz(Runner(tmp_path, devices=one), starts, lanes=5)
    # With fewer lanes, some saved states are still waiting at the next interruption.
    calls.stop += 10
    with pytest.raises(KeyboardInterrupt):
        collatz(Runner(tmp_path, devices=one), starts, lanes=2)
    np.testing.assert_array_equal(collatz(Runner(tmp_path, devices=one), starts, lanes=5), whole)
    assert calls.count - calls.stop <= needed - 75


def test_saved_work_serves_only_the_same_computation(tmp_path, calls):
    x = np.arange(6, dtype=np.int32)

    def total(*, x=x, shared=1, table=(1, 2, 3), literal=5, operation=jnp.add):
        inner = jax.jit(lambda i: jnp.asarray(np.array(table))[i % 3])
        function = lambda s, i: operation(s * inner(i), literal)  # noqa: E731
        result = Runner(tmp_path).map(function, np.int32(shared), x)
        np.testing.assert_array_equal(result, operation(shared * np.array(table)[x % 3], literal))

    changes = [{}, {"x": x + 1}, {"shared": 2}, {"table": (1, 2, 4)}, {"literal": 6}]
    for change in [*changes, {"operation": jnp.subtract}] * 2:
        total(**change)
    assert calls.count == 6


def test_a_damaged_chunk_is_done_again_and_a_later_format_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(ledger, "INTERVAL", (0, 0))
    x, one = np.arange(3000, dtype=np.int32), jax.local_devices()[:1]

    def doubles():
        return Runner(tmp_path, devices=one).map(lambda _, x: 2 * x, (), x, chunk=1000)

    doubles()
    cut, flipped, later = tmp_path.glob("*/rows-*.npz")
    cut.write_bytes(cut.read_bytes()[:5000])
    data = bytearray(flipped.read_bytes())
    data[10_000] ^= 1
    flipped.write_bytes(data)
    np.testing.assert_array_equal(doubles(), 2 * x)
    assert capsys.readouterr().err.count("is damaged") == 2

    np.savez(later, format_version=2)
    with pytest.raises(InputError, match="later version"):
        doubles()


def test_a_black_box_is_asked_once_for_each_example():
    asked = []
    box = black_box(lambda xs: asked.extend(xs[:, 0]) or xs * 3, 2, outputs="logits")
    x = np.arange(16, dtype=np.float32).reshape(8, 2)
    np.testing.assert_array_equal(Runner().map(lambda f, x: f(x), box, x, chunk=4), 3 * x)
    assert asked == x[:, 0].tolist()


def test_saved_work_of_a_black_box_needs_a_tag(tmp_path):
    def scaled(factor, **options):
        box = black_box(lambda xs: xs * factor, 2, outputs="logits")
        return Runner(tmp_path, **options).map(lambda _, x: jax.jit(box)(x), (), np.ones((1, 2)))

    with pytest.raises(ValueError, match="tag="):
        scaled(3)
    assert [scaled(3, tag="a")[0, 0], scaled(4, tag="a")[0, 0], scaled(4, tag="b")[0, 0]] == [
        3,
        3,
        4,
    ]


def test_work_in_python_resumes(tmp_path):
    seen = []

    def work(x):
        seen.append(int(x))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return x * x, x > 1

    def squares(slope):
        options = {"like": (np.int64(0), False), "x": 1.0, "settings": 30, "label": "squaring"}
        return in_chunks(
            Runner(), lambda i, _: work(i), np.arange(4), None, model=lambda x: slope * x, **options
        )

    with recording(Journal(lambda _: tmp_path)):
        with pytest.raises(KeyboardInterrupt):
            squares(2)
        assert squares(2)[0].tolist() == [0, 1, 4, 9]
        assert seen == [0, 1, 2, 2, 3]
        squares(3)
        assert len(seen) == 9
        for inputs, answer, expected in (("a", 1, 1), ("a", 2, 1), ("b", 3, 3)):
            assert once("one", inputs, lambda a=answer: {"n": np.array(a)}) == {"n": expected}
