import json
import tracemalloc

import pandas as pd

from lightning_marl.runtime.metrics_file import ROWS_PER_CHUNK, MetricsFile


def test_a_long_file_is_read_in_little_more_memory_than_its_table(tmp_path):
    rows = [{"step": step, **{f"train/{k}": step + k / 64 for k in range(20)}} for step in range(12 * ROWS_PER_CHUNK)]
    rows[0]["never"], rows[1]["late"], rows[-1]["late"], rows[-1]["last"] = None, None, 0.5, 2
    file = MetricsFile(tmp_path / "metrics.jsonl")
    file.path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    expected = pd.DataFrame(rows).astype({"never": float})
    tracemalloc.start()
    try:
        table = file.table()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    pd.testing.assert_frame_equal(table, expected, check_exact=True)
    assert peak < 4 * 8 * table.size
