"""The text of a user's file."""


def decode(data: bytes | bytearray) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or else Windows-1252."""
    import charset_normalizer

    # With no text to weigh, it takes the first of these encodings in which the bytes are valid.
    matches = charset_normalizer.from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"],
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        preemptive_behaviour=False,
    )
    return str(matches.best())
