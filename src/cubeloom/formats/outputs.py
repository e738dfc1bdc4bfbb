"""Write a user's output whole or not at all, and never over another file unasked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cubeloom.errors import InputError


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def check_output(path: Path, overwrite: bool) -> None:
    """Refuse a path that is taken. Of folders, only a zarr store is ever replaced."""
    if path.is_dir() and not is_zarr(path):
        raise InputError(f"{path}: is a folder, and not a zarr store. Choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: already exists. Choose another name, or give --overwrite.")


@contextmanager
def staged_output(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path of the same name, which becomes `path` if the block succeeds."""
    check_output(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        yield staged
        check_output(path, overwrite)
        if path.exists() and (path.is_dir() or staged.is_dir()):
            path.rename(Path(folder, f"{path.name}.old"))
        staged.replace(path)
