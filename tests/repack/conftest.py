import pytest

from indexalg.nests import listing
from indexalg.repack import engines, padding, repacker, threads
from indexalg.repack.engines import compiled_engine, narrow_engines, numpy_engine


def _forget_schedules():
    for cached in (engines.copying, engines.filling, repacker.transfer, narrow_engines.copying):
        cached.cache_clear()


@pytest.fixture(scope="module")
def tiny_blocks():
    """Small arrays take the paths of large ones: plans, many blocks, threads and windows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repacker, "SMALL_CELLS", 0)
        patch.setattr(numpy_engine, "BLOCK_BYTES", 2048)
        patch.setattr(numpy_engine, "CALL_COST", 20)
        patch.setattr(numpy_engine, "TABLE_ITEMS", 256)
        patch.setattr(compiled_engine, "BLOCK_BYTES", 2048)
        patch.setattr(compiled_engine, "LINE_TILE_BYTES", 512)
        patch.setattr(numpy_engine, "LONG_RUN_BYTES", 128)
        patch.setattr(numpy_engine, "SHARED_RUN_BYTES", 128)
        patch.setattr(numpy_engine, "ROWS_BYTES", 2048)
        patch.setattr(narrow_engines, "TABLE_ENTRIES", 2048)
        patch.setattr(threads, "BYTES_PER_THREAD", 1024)
        patch.setattr(padding, "WINDOW_CELLS", 1000)
        patch.setattr(listing, "CHUNK_WORDS", 10_000)
        patch.setenv("INDEXALG_NUM_THREADS", "3")
        _forget_schedules()
        yield
    _forget_schedules()
