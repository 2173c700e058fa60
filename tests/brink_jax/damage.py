"""Seeded damage to a file, for the tests that a parser fails only with an InputError."""

import random

from brink_jax import InputError


def damaged(data, count, *, span=None):
    """Copies that are cut short, or have bytes changed, dropped or added within `span`."""
    rng = random.Random(0)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(rng.choice((1, 1, 3))):
            place = rng.randrange(min(span or len(copy), len(copy)) or 1)
            noise = rng.choice((b"\0", b"\xff", b"\x01", rng.randbytes(1), rng.randbytes(1)))
            match rng.randrange(8):
                case 0:
                    del copy[rng.randrange(len(copy) or 1) :]
                case 1:
                    del copy[place : place + rng.randint(1, 4)]
                case 2:
                    copy[place:place] = noise
                case _:
                    copy[place : place + 1] = noise
        yield bytes(copy)


def survivors(read, path, copies):
    """What `read` made of the copies that it accepted. Refusals must be short and name the file."""
    results, messages = [], []
    for data in copies:
        path.write_bytes(data)
        try:
            results.append(read(path))
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert [m for m in messages if path.name not in m or m.count("\n") > 1 or len(m) > 900] == []
    return results
