"""Only what pyproject.toml cannot say: the packages that are found, plus two folders that move into one."""

from setuptools import find_packages, setup

MOVED = {"viewer.assets": "assets", "viewer.sample_models": "sample_models"}

setup(
    packages=[*find_packages(include=["passlens*", "optimizer*", "viewer*"]), *MOVED],
    package_dir=MOVED,
    package_data={"passlens": ["py.typed"], **{package: ["**/*"] for package in MOVED}},
    exclude_package_data={"": ["*.pyc"]},
    include_package_data=False,
)
