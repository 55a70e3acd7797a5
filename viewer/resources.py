"""Where the page's files are, and the names by which its scripts import each other."""

from __future__ import annotations

from pathlib import Path


def _folder(name: str) -> Path:
    """In a wheel the folder is inside this package; in a checkout, beside it."""
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name


ASSETS = _folder("assets")
SAMPLES = _folder("sample_models")


def modules() -> dict[str, Path]:
    """Every script by its name in the import map, such as `passlens/graph/scene`."""
    root = ASSETS / "js"
    return {
        f"passlens/{path.relative_to(root).with_suffix('').as_posix()}": path
        for path in sorted(root.rglob("*.js"))
    }


def panels() -> list[str]:
    return [name for name in modules() if name.startswith("passlens/panels/")]


def stylesheets() -> list[Path]:
    return sorted((ASSETS / "css").glob("*.css"))
