"""Gathers what a profile's files hold into a `Profile`."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stepscope._errors import InputError
from stepscope._profile import ALL_PARTS, Cluster, Part, Profile, StepIntervals
from stepscope._readers.mindspore import _device, _files
from stepscope._readers.mindspore._cluster import read_cluster
from stepscope._readers.mindspore._files import Files
from stepscope._readers.mindspore._text import Warn, log_warning

_MAX_FOLDERS_NAMED = 4


class ProfileFolder:
    """A folder that is listed once, however many devices are read. A missing one is empty."""

    def __init__(self, path: Path, warn: Warn = log_warning) -> None:
        self._path = path
        self._files = Files.directly_in(path, warn)

    @cached_property
    def _files_at_any_depth(self) -> Files:
        return Files.at_any_depth(self._path, self._files.warn)

    def devices(self) -> list[str]:
        """The devices with a file directly in the folder, in numeric order."""
        return sorted((device for (device,) in self._files.numbers(*_files.OF_A_DEVICE)), key=int)

    def warn_of_a_missing_device(self) -> None:
        """If one has a step trace, so should each from the first to the last."""
        if self._files.numbers(_files.STEP_TRACE):
            devices = self.devices()
            self._files.has_all(_files.STEP_TRACE, range(int(devices[0]), int(devices[-1]) + 1))

    def read(self, device_id: str, parts: Collection[Part] = ALL_PARTS) -> Profile:
        """The named parts of a device's profile. A damaged file warns and counts as missing."""
        parse = self._files.parse
        profile = self._queues(device_id) if "queues" in parts else Profile()
        if "intervals" in parts:
            intervals = parse(_files.STEP_TRACE.format(device_id), _device.step_intervals)
            profile = replace(profile, intervals=intervals or StepIntervals())
        if "operators" in parts:
            operators = parse(_files.PIPELINE.format(device_id), _device.operators)
            profile = replace(profile, operators=operators or ())
        if "cluster" in parts:
            profile = replace(profile, cluster=self.cluster())
        return profile

    def cluster(self) -> Cluster:
        return read_cluster(self._files)

    def _queues(self, device_id: str) -> Profile:
        files = self._files_at_any_depth
        host_name = files.first(_files.HOST_QUEUE, device_id)
        host = files.parse(host_name, _device.host_queue)
        device = files.parse(files.first(_files.DEVICE_QUEUE, device_id), _device.device_queue)
        if device and host_name not in files:
            files.warn(f"{files.path(host_name)} is missing; advice on the device's queue needs it")
        cpu = self._files.parse(_files.CPU.format(device_id), _device.cpu_samples)
        return Profile(
            host_queue=host.queue if host else None,
            device_queue=device,
            cpu_idle_percent=tuple(_device.idle_during_steps(cpu, host)) if cpu else (),
        )


def is_profile_folder(path: Path) -> bool:
    files = Files.directly_in(path, log_warning)
    return bool(files.numbers(*_files.OF_A_DEVICE, *_files.TIMES.values()))


def profile_below(path: Path) -> Path | None:
    """The one profile in a subfolder, or in a subfolder's `profiler`. Refuses several."""
    found = list(filter(is_profile_folder, sorted([*path.glob("*/"), *path.glob("*/profiler")])))
    if len(found) > 1:
        named = ", ".join(map(str, found[:_MAX_FOLDERS_NAMED]))
        raise InputError(
            f"{path} holds {len(found)} MindSpore profiles, such as {named}; name one, or copy "
            "the files of a cluster's ranks into one folder"
        )
    return found[0] if found else None
