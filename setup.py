"""Only what pyproject.toml cannot say: a wheel has one name at its top, `passlens`.

`optimizer` and `viewer` are names that users give their own files, so a build moves both into `passlens` and
prefixes their imports. An editable install runs the folders as they are.
"""

import re
import shutil
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.build_py import build_py

INNER = ["optimizer", "viewer"]
DATA = {"viewer.assets": "assets", "viewer.sample_models": "sample_models"}


def prefixed(source: str) -> str:
    """With `passlens.` before our packages in imports, and in strings that name one of their modules."""
    for package in INNER:
        if re.search(rf"(?m)^\s*import {package}\b", source):
            raise SystemExit(f"`import {package}…` cannot be prefixed; write `from {package}… import …`")
        modules = "|".join(path.stem for path in Path(package).iterdir())
        source = re.sub(rf"(?m)^(\s*from )(?={package}[\w.]* import )", r"\1passlens.", source)
        source = re.sub(rf'"(?={package}\.(\{{|({modules})\b))', '"passlens.', source)
    return source


class BuildAsOnePackage(build_py):
    def run(self) -> None:
        if self.editable_mode:
            return super().run()
        built = Path(self.build_lib)
        for package in ["passlens", *INNER]:  # what an earlier build left here would go into the wheel
            shutil.rmtree(built / package, ignore_errors=True)
        super().run()
        for package in INNER:
            (built / package).rename(built / "passlens" / package)
        for path in (built / "passlens").rglob("*.py"):
            path.write_text(prefixed(path.read_text(encoding="utf-8")), encoding="utf-8")


class OneName(Distribution):
    def iter_distribution_names(self) -> list[str]:
        return ["passlens"]


setup(
    packages=[*find_packages(include=["passlens*", "optimizer*", "viewer*"]), *DATA],
    package_dir=DATA,
    package_data={
        "passlens": ["py.typed"],
        "optimizer.targets": ["*/target.toml"],
        **{package: ["**/*"] for package in DATA},
    },
    exclude_package_data={"": ["*.pyc"]},
    include_package_data=False,
    cmdclass={"build_py": BuildAsOnePackage},
    distclass=OneName,
)
