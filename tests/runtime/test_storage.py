import copy
import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memplan.runtime import NaiveAllocator, PooledAllocator, Storage


class Recording(NaiveAllocator):
    def __init__(self, limit=None):
        super().__init__()
        self.limit, self.events = limit, []

    def allocate(self, size, alignment):
        if self.limit is not None and self.used_memory + size > self.limit:
            raise MemoryError
        return super().allocate(size, alignment)

    def free(self, block):
        self.events.append("free")
        super().free(block)

    def create_view(self, block, shape, dtype, scope):
        self.events.append(f"view {scope} {dtype}{list(shape)}")
        return block

    def free_view(self, view, scope):
        self.events.append(f"free view {scope}")


def address(storage):
    return storage.alloc_ndarray(0, 1, "uint8").ctypes.data


def test_views_share_the_bytes_of_their_storage():
    storage = Storage(16)
    storage.alloc_ndarray(4, (2,), "<u2")[:] = 0x0102, 0x0304
    assert storage.alloc_ndarray(0, 16, "uint8")[3:9].tolist() == [0, 2, 1, 4, 3, 0]


@given(
    st.integers(0, 40), st.integers(-8, 48), st.lists(st.integers(0, 3), max_size=3), st.sampled_from("?hfd")
)
def test_a_view_is_given_exactly_when_it_lies_within_bounds(size, offset, shape, dtype):
    storage = Storage(size)
    if 0 <= offset <= size - np.empty(shape, dtype).nbytes:
        assert storage.alloc_ndarray(offset, shape, dtype).shape == tuple(shape)
    else:
        with pytest.raises(ValueError, match="offset"):
            storage.alloc_ndarray(offset, shape, dtype)


def test_the_bounds_error_gives_the_three_numbers():
    with pytest.raises(ValueError, match="24 bytes at offset 8 do not fit in a storage of 31 bytes"):
        Storage(31).alloc_ndarray(8, (2, 3), "float32")


@pytest.mark.parametrize(("shape", "dtype"), [(1, object), (1, "int3"), (1, str), ((-1,), "i1"), (1.5, "i1")])
def test_shapes_and_types_that_are_not_plain_data_are_refused(shape, dtype):
    with pytest.raises(ValueError, match=r"dtype|shape"):
        Storage(64).alloc_ndarray(0, shape, dtype)


def test_the_last_view_hands_the_storage_back_once():
    allocator = Recording()
    storage = Storage(32, allocator=allocator)
    derived = storage.alloc_ndarray(0, (2, 4), "int32")[1].view("uint8")
    del storage
    gc.collect()
    assert (allocator.events, allocator.used_memory) == ([], 32)
    del derived
    gc.collect()
    assert (allocator.events, allocator.used_memory) == (["free"], 0)


def test_a_storage_cannot_be_copied_into_a_second_owner():
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(Storage(8))


def test_a_scoped_view_is_released_before_its_storage():
    allocator = Recording()
    storage = Storage(32, allocator=allocator)
    storage.alloc_ndarray_scoped(0, 8, "int32", "global")[:] = 7
    with pytest.raises(ValueError, match="do not fit"):
        storage.alloc_ndarray_scoped(4, 8, "int32", "texture")
    view = storage.alloc_ndarray_scoped(4, 2, "int32", "texture")
    assert view.tolist() == [7, 7]
    del storage, view
    assert allocator.events == ["view texture int32[2]", "free view texture", "free"]


@pytest.mark.parametrize("allocator", [NaiveAllocator(), PooledAllocator()])
@pytest.mark.parametrize("alignment", [1, 3, 64, 2**20])
def test_storage_is_really_aligned_even_when_reused(allocator, alignment):
    assert address(Storage(100, alignment=alignment, allocator=allocator)) % alignment == 0


def test_the_pool_rounds_to_pages_and_reuses_the_last_block_freed():
    pool = PooledAllocator()
    first, second = Storage(10, allocator=pool), Storage(4096, allocator=pool)
    assert (first.size, pool.used_memory) == (4096, 8192)
    freed_last = address(second)
    del first, second
    assert address(Storage(4000, allocator=pool)) == freed_last
    assert pool.used_memory == 8192


def test_clearing_the_pool_leaves_live_blocks_counted():
    source = Recording()
    pool = PooledAllocator(16, source)
    live = Storage(16, allocator=pool)
    Storage(32, allocator=pool)
    pool.clear()
    assert (pool.used_memory, source.used_memory, live.size) == (16, 16, 16)


def test_a_pool_out_of_memory_clears_and_tries_once_more():
    pool = PooledAllocator(16, Recording(limit=64))
    Storage(48, allocator=pool)
    live = Storage(32, allocator=pool)
    assert pool.used_memory == live.size
    with pytest.raises(MemoryError):
        Storage(48, allocator=pool)
