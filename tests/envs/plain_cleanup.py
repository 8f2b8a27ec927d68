"""Cleanup cell by cell in plain Python. It shares only the layout of the noise with the tensor game."""

from itertools import permutations

import numpy as np

SMALL = "@@@@@@@ @H..PB@ @H...B@ @....B@ @....B@ @.P..B@ @@@@@@@"
LARGE = "@@@@@@@@@@ @HH...P.B@ @RR....BB@ @HH.....B@ @RR....BB@ @HH.P...B@ @RR....BB@ @HH.....B@ @RRP...BB@ @@@@@@@@@@"
MAPS = {
    "7x7": {"rows": SMALL, "starts": [(5, 2), (1, 4)], "centre": (3, 3), "riverside": 2, "view_size": 4}
    | {"apple_probability": 0.5, "depletion_threshold": 0.6},
    "10x10": {"rows": LARGE, "starts": [(8, 3), (5, 4), (1, 6)], "centre": (4, 4), "riverside": 3, "view_size": 7}
    | {"apple_probability": 0.3, "depletion_threshold": 0.4},
}
DEFAULTS = {
    "num_agents": 2,
    "waste_probability": 0.5,
    "restoration_threshold": 0,
    "rotation": False,
    "left_right": True,
    "random_orientation": False,
    "shuffle_spawn": False,
    "global_ref_point": False,
    "cleaning_penalty": 0,
    "beam_width": 3,
}
AHEAD = [(-1, 0), (0, 1), (1, 0), (0, -1)]
QUARTER_TURNS = {"up": 0, "right": 1, "down": 2, "left": 3}
WALL, APPLE, WASTE, RIVER, RAY = (180, 180, 180), (0, 255, 0), (113, 75, 24), (99, 156, 194), (100, 255, 255)
AGENTS = [(159, 67, 255), (2, 81, 154), (204, 0, 204)]


def beside(cell, heading):
    down, right = AHEAD[heading % 4]
    return cell[0] + down, cell[1] + right


def pick(choices, noise):
    choices = list(choices)
    return choices[int(noise * len(choices))]


class PlainCleanup:
    def __init__(self, noise, map="7x7", **options):
        vars(self).update(DEFAULTS | MAPS[map] | options)
        self.side = len(self.rows.split())
        self.grid = {(r, c): symbol for r, row in enumerate(self.rows.split()) for c, symbol in enumerate(row)}
        self.river, self.sites = self.cells("HR"), self.cells("B")
        self.names = ["left", "right"] * self.left_right + ["up", "down", "stay"]
        self.names += ["clockwise", "anticlockwise"] * self.rotation + ["clean"]
        agents = self.num_agents
        self.players = list(pick(permutations(self.starts, agents), noise[0] * self.shuffle_spawn))
        self.headings = [pick(range(4), each * self.random_orientation) for each in noise[1 : 1 + agents]]
        self.waste, self.apples, self.lit = set(self.cells("H")), set(), set()
        self.spawn(noise[1 + agents :])

    def cells(self, symbols):
        return [cell for cell, symbol in self.grid.items() if symbol in symbols]

    def step(self, action, noise):
        """Returns the rewards and the events."""
        names = [self.names[each] for each in action]
        riverside = [column <= self.riverside for _, column in self.players]
        self.move(names, noise[0])
        eaten = [cell in self.apples for cell in self.players]
        self.apples -= set(self.players)
        self.lit = set()
        beam = [name == "clean" for name in names]
        cleared = [self.fire(agent) if fires else 0 for agent, fires in enumerate(beam)]
        self.spawn(noise[1:])
        reward = [ate - self.cleaning_penalty * fired for ate, fired in zip(eaten, beam, strict=True)]
        events = {"riverside": riverside, "beam": beam, "waste_cleared": cleared, "apples": eaten}
        return reward, events | {"cleared": [count > 0 for count in cleared]}

    def move(self, names, noise):
        old, agents = self.players, range(self.num_agents)
        wanted = list(old)
        for agent, name in enumerate(names):
            if name in QUARTER_TURNS:
                cell = beside(old[agent], self.headings[agent] + QUARTER_TURNS[name])
                wanted[agent] = old[agent] if self.grid[cell] == "@" else cell
            self.headings[agent] = (self.headings[agent] + (name == "clockwise") - (name == "anticlockwise")) % 4
        rank = pick(permutations(agents), noise)

        def leaves(agent, waiting):
            rivals = [other for other in agents if wanted[other] == wanted[agent]]
            if agent in waiting or agent != min(rivals, key=rank.__getitem__):
                return False
            return wanted[agent] not in old or leaves(old.index(wanted[agent]), [*waiting, agent])

        self.players = [wanted[agent] if leaves(agent, []) else old[agent] for agent in agents]

    def fire(self, agent):
        heading, cleared = self.headings[agent], 0
        for turn in [0, -1, 1][: self.beam_width]:
            cell = beside(self.players[agent], heading + turn)
            for _ in range(5):
                if self.grid[cell] == "@":
                    break
                self.lit.add(cell)
                if cell in self.waste:
                    self.waste.remove(cell)
                    cleared += 1
                    break
                if cell in self.players:
                    break
                cell = beside(cell, heading)
        return cleared

    def spawn(self, noise):
        *site_noise, whether, where = noise
        density, high = len(self.waste) / len(self.river), self.depletion_threshold
        if density >= high:
            return
        chance = self.apple_probability * min(1, (high - density) / (high - self.restoration_threshold))
        for cell, each in zip(self.sites, site_noise, strict=True):
            if cell not in self.players and each < chance:
                self.apples.add(cell)
        clean = [cell for cell in self.river if cell not in self.waste]
        if whether < 1 - (1 - self.waste_probability) ** len(clean):
            self.waste.add(pick(clean, where))

    def observe(self):
        """`[agent, channel, row, column]`."""
        size = self.view_size
        picture = np.zeros((self.side + 2 * size, self.side + 2 * size, 3))
        layers = [(self.cells("@"), WALL), (self.river, RIVER), (self.waste, WASTE), (self.apples, APPLE)]
        layers += [([cell], AGENTS[agent]) for agent, cell in enumerate(self.players)]
        for cells, colour in [*layers, (self.lit, RAY)]:
            for row, column in cells:
                picture[row + size, column + size] = colour
        views = []
        for cell, heading in zip(self.players, self.headings, strict=True):
            row, column = self.centre if self.global_ref_point else cell
            views.append(np.rot90(picture[row : row + 2 * size + 1, column : column + 2 * size + 1], heading))
        return np.stack(views).transpose(0, 3, 1, 2) / 256
