"""A user's networks in the settings: their options, their runs, and the consent that these take."""

import sys
from functools import partial
from pathlib import Path

import pytest
import yaml
from torch import nn
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.cli import main
from lightning_marl.settings.catalogue import flatten
from lightning_marl.settings.flags import split_words
from lightning_marl.settings.labels import distinguish
from lightning_marl.settings.origin import by_content, changed_code
from lightning_marl.training.setups import setup_from
from tests.toys import TOY, plain_trainer, saved_state

SHORT = TOY | {"trainer.max_steps": 2}
CODE = '''
from pathlib import Path
from typing import Literal
from torch import nn

Path(__file__).with_suffix(".imported").touch()

class Net(nn.Sequential):
    """One hidden layer.

    Args:
        width: its units.
    """

    def __init__(self, observation_shape, outputs, width: int = 4, unit: Literal["ReLU", "Tanh"] = "Tanh"):
        super().__init__(nn.Linear(observation_shape[0], width), getattr(nn, unit)(), nn.Linear(width, outputs))

def sized(shape, outputs, sizes: tuple[int, int]):
    assert isinstance(sizes, tuple)
    return Net(shape, outputs, sum(sizes))
'''


@pytest.fixture(autouse=True)
def my(monkeypatch):
    monkeypatch.setenv(imports.VARIABLE, "")
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("code").mkdir()
    for name in ("my.py", "code/other.py"):
        Path(name).write_text(CODE)
    return Path("my.py").resolve()


def set_up(words, config=(), **overrides):
    (algorithm, game), flags = split_words(words.split())
    return setup_from(algorithm, game, config, [*flags, *overrides.items()])


def networks_of(settings):
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(("network", "critic_network")) and value is not None
    }


def written(path, settings):
    Path(path).write_text(yaml.safe_dump(settings))
    return path


def weights(network):
    return network.weights.shape[-1]


def linear(shape, outputs):
    return nn.Linear(shape[0], outputs)


@pytest.mark.parametrize(
    "flags",
    [
        "--model.network my.py:Net --model.network.width 7",
        "--model.network.init_args.width 7 --model.network.class_path my.py:Net",
        "--model.network my.py:Net --model.network.init_args {'width':7}",
        "--model.network {'class_path':'my.py:Net','init_args':{'width':7}}",
        "--model {'network':{'class_path':'my.py:Net','init_args':{'width':7}}}",
    ],
)
def test_every_form_saves_the_full_path_and_every_option(flags, my):
    setup = set_up(f"ippo ipd {flags}")
    assert networks_of(setup.settings["model"]) == {"network": f"{my}:Net", "network.width": 7, "network.unit": "Tanh"}
    assert weights(setup.model.actor) == 6 * 7 + 8 * 2
    assert str(my.parent) not in repr(setup.model.hparams) + repr(by_content(flatten(setup.settings)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("my.py:Net --model.network.widht 3", "Did you mean model.network.width"),
        ("my.py:Net --model.network.width wide", "model.network.width takes a whole number"),
        ("my.py:Net --model.network.unit relu", "Did you mean 'ReLU'"),
        ("my.py:Net --model.network.init_args 3", "takes a mapping"),
        ("my.py:Net --model.policy lstm", "model.policy has no effect"),
        ("my.py:sized", "model.network.sizes has no default"),
        ("my.py:Nett", "Did you mean 'Net'"),
        ("gru --model.network.width 3", "there is no option model.network.width"),
        ("Net", "a module of your own such as my.py:Net"),
    ],
)
def test_mistakes_are_named(flags, message):
    with pytest.raises(lm.ConfigError, match=message):
        set_up(f"ippo ipd --model.network {flags}")


def test_a_factory_has_options_in_their_declared_types():
    setup = set_up("ippo ipd --model.critic_network my.py:sized --model.critic_network.sizes 2,3")
    assert setup.settings["model"]["critic_network.sizes"] == [2, 3]


def test_help_shows_a_named_networks_options(capsys):
    assert main(["fit", "ippo", "ipd", "--model.network", "my.py:Net", "--help"]) == 0
    assert "--model.network.width  (default: 4)\n      its units." in capsys.readouterr().out


def test_a_file_starts_from_its_folder_and_asks_for_all_consent_before_any_import(my):
    other = Path("code/other.py").resolve()
    model = {"network": {"class_path": "other.py:Net", "init_args": {"width": 3}}, "critic_network": "../my.py:Net"}
    config = written("code/run.yaml", {"model": model})
    with pytest.raises(lm.ConfigError, match=f"--allow {other} --allow {my} "):
        set_up("ippo ipd", config)
    assert not list(Path().rglob("*.imported"))
    lm.allow(my, other)
    assert set_up("ippo ipd", config).settings["model"]["network.width"] == 3
    assert "network.width" not in set_up("ippo ipd --model.network gru", config).settings["model"]


@pytest.mark.parametrize("reference", ["lightning_marl:fit", "mpe2.simple_v3:parallel_env"])
def test_the_allowlist_covers_no_network(reference):
    with pytest.raises(lm.ConfigError, match="--allow"):
        set_up("ippo ipd", written("run.yaml", {"model.network": reference}))


def test_a_run_opens_with_consent_and_goes_on_as_if_unbroken(my, monkeypatch):
    chosen = {"model.network": "my.py:Net", "model.network.width": 3, "model.critic_network": "my.py:Net"}
    whole = lm.fit("ippo", "ipd", overrides=SHORT | chosen | {"trainer.max_steps": 3})
    run = lm.fit("ippo", "ipd", out="run", overrides=SHORT | chosen)
    checkpoint = "run/checkpoints/last.ckpt"
    monkeypatch.setenv(imports.VARIABLE, "")
    for use in (
        lambda: lm.load("run").evaluate(),
        lambda: lm.resume("run"),
        lambda: lm.PPO.load_from_checkpoint(checkpoint),
        lambda: set_up("gda ipd --opponents.agent_1 run"),
        lambda: lm.fit("ippo", "ipd", overrides=SHORT | {"weights": "run"}),
    ):
        with pytest.raises(lm.ConfigError, match=f"--allow {my}"):
            use()

    moved = my.rename("code/my.py")
    lm.allow(moved)
    assert len(run.evaluate(episodes=2)) == 1
    assert set_up("gda ipd --opponents.agent_1 run").model.seats == (0,)
    assert_close(lm.PPO.load_from_checkpoint(checkpoint).state_dict(), saved_state(run))
    with pytest.raises(lm.ConfigError, match=r"model\.network\.width cannot change from 3 to 5"):
        lm.resume("run", overrides={"model.network.width": 5})
    assert_close(saved_state(lm.resume("run", overrides={"trainer.max_steps": 3})), saved_state(whole))

    moved.write_text(CODE.replace("        super()", "        width += 1\n        super()"))
    monkeypatch.delitem(sys.modules, imports.loaded(moved.resolve()).__name__)
    with pytest.raises(lm.ConfigError, match=r"no longer fit the code of the model\.network"):
        lm.resume("run", overrides={"trainer.max_steps": 4})
    with pytest.warns(UserWarning, match="edited"), pytest.raises(lm.ConfigError, match="the code that they trained"):
        run.evaluate()


def test_edited_code_is_noticed_in_an_entry_too(my, monkeypatch):
    entries = [{"method": "maddpg", "critic_network": "my.py:Net"}, "ddpg"]
    settings = flatten(set_up("lineup pennies --model.network my.py:Net", **{"model.methods": entries}).settings)
    assert changed_code(settings) == []
    assert str(my.parent) not in repr(by_content(settings))
    my.write_text(CODE.replace("nn, unit", "nn, unit.strip()"))
    monkeypatch.delitem(sys.modules, imports.loaded(my).__name__)
    assert changed_code(settings) == ["model.network", "model.methods.0.critic_network"]


def test_an_entry_inherits_the_line_ups_network_or_names_its_own(my, monkeypatch):
    words = "lineup pennies --model.network my.py:Net --model.network.width 3 --model.methods "
    own = "{'method':'ddpg','network':{'class_path':'code/other.py:sized','init_args':{'sizes':[1,1]}}}"
    setup = set_up(words + f"[{{'method':'maddpg','network.unit':'ReLU'}},{own}]")
    first, second = map(networks_of, setup.settings["model"]["methods"])
    assert first == {"network.unit": "ReLU"}
    assert second == {"network": f"{my.parent}/code/other.py:sized", "network.sizes": [1, 1]}
    saved = written("saved.yaml", setup.settings)
    assert_close(set_up("lineup pennies", saved).model.state_dict(), setup.model.state_dict())
    monkeypatch.setenv(imports.VARIABLE, "")
    with pytest.raises(lm.ConfigError, match=f"--allow {my} --allow {my.parent}/code/other.py "):
        set_up("lineup pennies", saved)


def test_a_saved_critic_that_cannot_act_takes_its_options_with_it():
    saved = written("saved.yaml", set_up("gda ipd --model.policy mlp --model.critic_network my.py:Net").settings)
    with pytest.warns(UserWarning, match="has no effect"):
        assert networks_of(set_up("gda ipd --model.policy table", saved).settings["model"]) == {}


def test_a_lambda_trains_in_one_process_and_opens_in_another_once_allowed(monkeypatch):
    chosen = SHORT | {"model.network": lambda shape, outputs: linear(shape, outputs)}
    with pytest.raises(lm.ConfigError, match="other processes could not import lambda"):
        lm.fit("ippo", "ipd", overrides=chosen | {"trainer.devices": 2})
    run = lm.fit("ippo", "ipd", overrides=chosen)
    scores = run.evaluate(episodes=2)
    monkeypatch.setattr(imports, "_local_classes", {})
    with pytest.raises(lm.ConfigError, match=r"lightning_marl\.allow"):
        run.evaluate()
    lm.allow(chosen["model.network"])
    assert run.evaluate(episodes=2).equals(scores)


def test_local_classes_and_partials_are_taken_and_instances_are_not():
    class Local(nn.Linear):
        def __init__(self, observation_shape, outputs, bias: bool = True):
            super().__init__(observation_shape[0], outputs, bias)

    assert weights(set_up("ippo ipd --model.network.bias false", **{"model.network": Local}).model.actor) == 10
    assert weights(set_up("ippo ipd", **{"model.network": partial(Local, bias=False)}).model.actor) == 10
    with pytest.raises(lm.ConfigError, match="a module of its own"):
        set_up("ippo ipd", **{"model.network": Local((5,), 2)})


@pytest.mark.parametrize("kind", [lm.MADDPG, lm.Lineup])
def test_a_plain_trainers_checkpoint_finds_its_networks(kind, my, monkeypatch):
    with imports.consent_scope():
        net = imports.load(imports.named("my.py:Net"))
    networks = {"network": {"class_path": net, "init_args": {"width": 3}}, "critic_network": net}
    model = kind(lm.make_game("pennies"), num_envs=4, warmup_frames=0, batch_size=4, updates_per_step=1, **networks)
    (trainer := plain_trainer(1)).fit(model)
    trainer.save_checkpoint("plain.ckpt")
    assert str(my.parent) not in repr(model.hparams)
    assert_close(kind.load_from_checkpoint("plain.ckpt").state_dict(), model.state_dict())
    monkeypatch.setenv(imports.VARIABLE, "")
    assert_close(kind.load_from_checkpoint("plain.ckpt", network=net).state_dict(), model.state_dict())


def test_networks_are_an_axis_of_a_sweep(my):
    axis = ["gru", "other.py:Net", {"class_path": "other.py:Net", "init_args": {"width": 8}}]
    plan = written("code/sweep.yaml", {"algorithms": ["ippo"], "games": ["ipd"], "grid": {"model.network": axis}})
    with pytest.raises(lm.ConfigError, match=f"--allow {my.parent}/code/other.py"):
        lm.sweep(plan, dry_run=True)
    lm.allow("code/other.py")
    gru, usual, wide = lm.sweep(plan, dry_run=True)["cell"]
    assert gru == "ippo-ipd,network=gru"
    assert usual.startswith("ippo-ipd,network=other.py_net,")
    assert wide.startswith("ippo-ipd,network=other.py_net,network.width=8,")


def test_a_label_has_a_digest_only_beside_other_code_of_that_name():
    def labels(*networks):
        return distinguish([{"algorithm": "ippo", "model.network": each} for each in networks], "algorithm")

    assert labels(None, "gru", "Net#ab") == ["ippo", "ippo network=gru", "ippo network=Net"]
    assert labels("Net#ab", "Net#cd") == ["ippo network=Net#ab", "ippo network=Net#cd"]


@pytest.mark.parametrize("pair", ["lola ipd", "gda pennies", "copg lq"])
@pytest.mark.parametrize("choice", ["policy gru", "network lstm", "network my.py:Net"])
def test_any_network_gets_the_presets_of_an_mlp(pair, choice):
    usual, other = (set_up(f"{pair} --model.{each}") for each in ("policy mlp", choice))
    assert other.presets == usual.presets
    assert other.settings["model"]["lr"] == usual.settings["model"]["lr"]
