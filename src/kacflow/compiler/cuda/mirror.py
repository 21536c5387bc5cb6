"""Records and all that they point to, copied to a device in one piece."""

from collections.abc import Iterable, Sequence

import numpy as np

from kacflow.compiler.cuda.device import Device, Memory
from kacflow.compiler.cuda.kernels import Module
from kacflow.compiler.memory import POINTERS, Record


def point_at(record: Record, name: str, address: int) -> None:
    """Point a field at memory that someone else keeps, as a device does. A mirror leaves it so."""
    record.slots[record._positions[name]] = address
    record.__dict__.pop(name, None)


class Mirror:
    """A copy of some records of one class, side by side for `nth`, and of what they reach.

    `links` are further records, with the integer fields of others that hold their addresses.
    """

    def __init__(
        self,
        device: Device,
        records: Sequence[Record],
        links: Iterable[tuple[Record, str, Record]] = (),
    ) -> None:
        self._device, self._records = device, records
        self._places: dict[int, tuple[int, np.ndarray]] = {}  # in words, by the array's id
        self._size = 0
        pointers: list[tuple[int, int]] = []  # where each is, and where it points
        pending = list(records)
        for record in records:
            self._place(record.slots)

        def link(owner: Record, position: int, target: Record | np.ndarray) -> None:
            array = target.slots if isinstance(target, Record) else target
            if isinstance(target, Record) and id(array) not in self._places:
                pending.append(target)
            pointers.append((self._place(owner.slots) + position, self._place(array)))

        for owner, name, target in links:
            link(owner, list(owner.field_types).index(name), target)
        while pending:
            record = pending.pop()
            for position, (name, kind) in enumerate(record.field_types.items()):
                if name in record.__dict__ and (kind in POINTERS or issubclass(kind, Record)):
                    link(record, position, record.__dict__[name])

        self._image = np.zeros(self._size, np.int64)
        self._memory = Memory(device, {"image": self._image.nbytes})
        self.address = self._memory.addresses["image"]
        for _, array in self._places.values():
            self._view(array)[...] = array
        for place, goal in pointers:
            self._image[place] = self.address + 8 * goal
        device.upload(self.address, self._image)
        kinds = records[0].field_types.values()
        self._numbers = np.array([kind is int or kind is float for kind in kinds])
        self._first_slots = self._image[: len(records) * len(kinds)]

    def _place(self, array: np.ndarray) -> int:
        if id(array) not in self._places:
            self._places[id(array)] = self._size, array
            self._size += -(-array.nbytes // 8)
        return self._places[id(array)][0]

    def _view(self, array: np.ndarray) -> np.ndarray:
        rest = self._image[self._places[id(array)][0] :]
        return rest.view(array.dtype)[: array.size].reshape(array.shape)

    def slots_of(self, record: Record) -> np.ndarray:
        """As the device has them, with its own addresses."""
        return self._view(record.slots)

    def write_numbers(self) -> None:
        """Send the integers and floats of the first records again."""
        for record in self._records:
            np.copyto(self.slots_of(record), record.slots, where=self._numbers)
        self._device.upload(self.address, self._first_slots)

    def read_numbers(self) -> None:
        """Wait for the device, and bring home the integers and floats of the first records."""
        self._device.download(self.address, self._first_slots)
        for record in self._records:
            np.copyto(record.slots, self.slots_of(record), where=self._numbers)

    def read_arrays(self, arrays: Iterable[np.ndarray]) -> None:
        """Bring home some of the arrays that the records point to."""
        self._device.download(self.address, self._image)
        for array in arrays:
            array[...] = self._view(array)


def launch_once(device: Device, module: Module, name: str, n_blocks: int, record: Record) -> None:
    """Queue a kernel on a copy of the record as it is now."""
    mirror = Mirror(device, [record])
    device.launcher(module, name, n_blocks, 1, mirror.address)()
