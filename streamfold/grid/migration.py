"""Records of format 1, brought to today's form. Each function takes a record's version and what was unpacked."""

from typing import Any

import numpy as np

from streamfold.grid.snapshot import VERSION, State


def points(version: int, saved: Any) -> State:
    if version == VERSION:
        return saved
    names = "coordinates", "fingerprints", "kinds", "steps", "partition"
    return dict(zip(names, saved, strict=True)) | {"details": None, "groups": None, "legend": {}}


def cells(version: int, lasting: Any, own: Any) -> State:
    if version == VERSION:
        return lasting | own
    names = "profile", "fixed", "distinct_by", "labeller", "run", "seq", "width", "ids", "picture"
    return dict(zip(names, [*lasting, *own], strict=True)) | {"group_by": [], "group": None, "code": 0}


def host(version: int, saved: Any) -> State:
    """Format 1 had one grid and no groups."""
    if version == VERSION:
        return saved
    settings, first, latest, grid = saved
    return {
        "settings": settings,
        "stream": grid["stream"],
        "run": grid["run"],
        "partitions": len(grid["schedule"]["watermarks"]["rows"]) if "watermarks" in grid["schedule"] else 1,
        "idle": [],
        "slides": grid["seq"],
        "profiles": [first, latest],
        "aging": {},
        "heard": True,
        "legend": {},
        "legend_limit": 0,
        "grids": _grid(grid, settings),
    }


def _grid(grid: State, settings: State) -> State:
    schedule, clusters = grid["schedule"], grid["clusters"]
    if "queue" in schedule:
        waiting = schedule["open"]
        length = settings["slide"] or min(settings["window"], 10_000)
        schedule |= {"length": length, "closed": None}
        grid["floods"]["longest"] = length
    else:
        waiting = [*schedule["behind"], *(part for parts in schedule["waiting"].values() for part in parts)]
        grid["floods"]["longest"] = 0
    for arrivals in waiting:
        arrivals.append(np.zeros((len(arrivals[0]), 0), np.uint32))
    clusters["window"]["details"] = np.zeros((len(clusters["window"]["cells"]), 0), np.uint32)
    clusters["labeller"] = clusters["mode"].get("map")
    clusters["tracker"]["descriptions"] = [["", []] for _ in clusters["tracker"]["examples"]]
    clusters["slides"] = grid["seq"]
    _tracks(clusters["tracker"], clusters["window"]["table"]["size"])
    if "map" in clusters["mode"]:
        _make_room_for_balls(clusters, 32)
    return grid


def _tracks(tracker: State, distinct: int) -> None:
    """A flag for start-up becomes a share of the window, and the slide of birth is added."""
    tracks = tracker["tracks"]
    tracks[:, 3] *= 1 + tracks[:, 1] * 10**6 // max(distinct, 1)
    tracker["tracks"] = np.pad(tracks, ((0, 0), (0, 1)))


def _make_room_for_balls(clusters: State, balls: int) -> None:
    window, tallies, cells = clusters["window"], clusters["tallies"], clusters["window"]["cells"]
    clusters["mode"] = {"under": clusters["mode"], "cells": cells, "clustered": clusters["groups"] >= 0}
    window["cells"] = np.where(cells >= 0, cells + balls, cells)
    clusters["groups"] = np.pad(clusters["groups"], (balls, 0), constant_values=-1)
    tallies["counts"] = np.pad(tallies["counts"], ((balls, 0), (0, 0)))
    tallies["shapes"] = np.pad(tallies["shapes"], ((balls, 0), (0, 0), (0, 0)))
