"""examples/sweeps/wandb.yaml, started by W&B's own agent. The test stands in for the server, and stays offline."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml
from wandb.wandb_agent import Agent

import lightning_marl as lm
from tests.callbacks.test_weights_and_biases import items, records
from tests.sweeps.parts import EXAMPLES
from tests.toys import TOY


@pytest.mark.system
def test_the_agents_command_trains_and_logs_the_metric_under_the_agents_run():
    sweep = yaml.safe_load((EXAMPLES / "wandb.yaml").read_text())
    chosen = {key: each["values"][-1] if "values" in each else each["max"] for key, each in sweep["parameters"].items()}
    assert "--wandb.mode=online" in sweep["command"]
    command = [word.replace("=online", "=offline") for word in sweep["command"]]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with mock.patch.dict(os.environ, PATH=path, WANDB_MODE="offline", WANDB_SWEEP_ID="sweep1"):
        agent = Agent(api=None, queue=None, sweep_id="sweep1")
        agent._sweep_command = [*command, *(f"--{key}={value}" for key, value in TOY.items())]
        arguments = {key: {"value": value} for key, value in chosen.items()}
        agent._command_run({"run_id": "trial1", "program": sweep["program"], "args": arguments})
        assert agent._run_processes["trial1"].wait() == 0

    run = lm.load(next(Path("runs/lola-ipd").iterdir()))
    assert {key: run.config["model"][key.removeprefix("model.")] for key in chosen} == chosen
    logged = list(records(next(run.path.glob("wandb/offline-run-*/*.wandb"))))
    start = next(record.run for record in logged if record.HasField("run"))
    assert (start.run_id, start.sweep_id) == ("trial1", "sweep1")
    history, name = [items(each.history.item) for each in logged if each.HasField("history")], sweep["metric"]["name"]
    last = [row[name] for row in history if name in row][-1]
    assert last == pytest.approx(run.metrics.query("step == 6")[name].mean())
