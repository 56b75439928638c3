"""`tables` and `agents` are other projects' import names, so the service folders install under the package."""

from setuptools import find_packages, setup

FOLDERS = {"streamfold": "streamfold"} | {f"streamfold.{folder}": folder for folder in ("app", "agents", "tables")}

setup(
    package_dir=FOLDERS,
    packages=[*FOLDERS, *(f"{name}.{inner}" for name, folder in FOLDERS.items() for inner in find_packages(folder))],
)
