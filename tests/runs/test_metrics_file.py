import json
import tracemalloc

import pandas as pd

from lightning_marl.runs.metrics_file import ROWS_PER_CHUNK, THINNED_STEPS, MetricsFile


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


def test_the_smallest_floats_and_the_largest_seeds_are_read_exactly(tmp_path):
    row = {"step": 0, "seed": 2**53 + 1, "tiny": 5e-324, "sum": 0.1 + 0.2}
    file = MetricsFile(tmp_path / "metrics.jsonl")
    file.path.write_text(json.dumps(row) + "\n")
    assert file.table().to_dict("records") == [row]


def test_thinning_keeps_whole_steps_both_ends_the_evaluations_and_periodic_metrics(tmp_path):
    def write(steps):
        rows = [
            {"step": step, "seed": seed, "train/odd": step % 2 or None, **({} if step % 100 else {"eval/x": 1})}
            for step in range(steps)
            for seed in range(2)
        ]
        file.path.write_text("".join(json.dumps(row) + "\n" for row in rows))

    file = MetricsFile(tmp_path / "metrics.jsonl")
    write(THINNED_STEPS)
    pd.testing.assert_frame_equal(file.thinned_table(), file.table())
    write(4000)
    table = file.thinned_table()
    steps = table["step"].drop_duplicates()
    assert THINNED_STEPS < len(steps) <= THINNED_STEPS + 40 + 3
    assert table["seed"].tolist() == [0, 1] * len(steps)
    assert {*range(0, 4000, 100), 1, 3999} <= set(steps)
    assert steps.diff().max() <= 2 * 8
    assert 0.4 < table["train/odd"].notna().mean() < 0.6
