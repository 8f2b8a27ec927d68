description: Beauty contest, in which all try to guess p times the mean guess
class_path: lightning_marl.envs.beauty.BeautyContest
