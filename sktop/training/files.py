"""Writing a file so that a failure leaves the earlier one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, and on success rename its file to `path`.

    The temporary path has the same name, in a new folder beside `path`. Any other file that is
    written there is moved out too.
    """
    target = Path(path).expanduser().resolve()
    with TemporaryDirectory(prefix=f"{target.name}.partial-", dir=target.parent) as folder:
        yield Path(folder, target.name)
        written = sorted(Path(folder).iterdir(), key=lambda file: file.name == target.name)
        for file in written:
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        for file in written:
            file.replace(target.with_name(file.name))
