import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgm_ext.cluster import MeanShiftTracker
from tests.oracles.clustering import centre_errors, video

FRAMES, TRUTH = video(seed=10, n_frames=8)


def follow(frames, box, **options):
    tracker = MeanShiftTracker(frames[0], box, **options)
    for frame in frames[1:]:
        tracker.update(frame)
    return tracker


@pytest.mark.parametrize(
    "scene",
    [{"growth": 1.6}, {"growth": 0.6}, {"n_distractors": 40}, {"grey": True}, {"speed": 7}],
    ids=str,
)
def test_follows_position_and_size(scene):
    frames, truth = video(seed=11, n_frames=40, **scene)
    tracker = follow(frames, truth[0])
    assert centre_errors(tracker.boxes, truth).max() < 3
    assert_allclose(tracker.box[2:], truth[-1, 2:], rtol=0.15)


def test_a_lost_target_shows_and_is_not_unlearned():
    tracker = follow([FRAMES[0], *[np.full_like(FRAMES[0], 120)] * 50], TRUTH[0])
    assert tracker.lost
    assert tracker.similarity < 0.3
    tracker.update(FRAMES[1])
    assert tracker.similarity > 0.9


@pytest.mark.parametrize(
    "box", [(0, 0, 20, 20), (-8, -8, 20, 20), (190, 140, 20, 20), (5, 5, 1, 1)]
)
def test_a_box_at_the_border_of_a_still_scene_stays(box):
    tracker = follow([FRAMES[0]] * 10, box, scale_rate=0)
    assert_allclose(tracker.box, box, atol=2)
    assert not tracker.lost


def test_a_flat_scene_leaves_the_box_alone():
    assert_allclose(follow([np.zeros((50, 50))] * 20, (9, 9, 20, 20)).box, (9, 9, 20, 20))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame / 255,
        lambda frame: frame.astype(np.float32),
        lambda frame: frame.astype(int),
        lambda frame: frame.astype(np.uint16) * 257,
        lambda frame: np.dstack([frame, frame[..., 0]]),
        lambda frame: frame[..., ::-1],
        np.asfortranarray,
    ],
)
def test_frame_formats(convert):
    tracker = follow([convert(frame) for frame in FRAMES], TRUTH[0])
    assert_allclose(tracker.boxes, follow(FRAMES, TRUTH[0]).boxes, atol=1e-6)


def test_transposed_frames_give_the_transposed_track():
    turned = follow([frame.swapaxes(0, 1) for frame in FRAMES], TRUTH[0, [1, 0, 3, 2]])
    assert_allclose(
        np.array(turned.boxes)[:, [1, 0, 3, 2]], follow(FRAMES, TRUTH[0]).boxes, atol=1e-6
    )


def test_copies_go_their_own_way():
    tracker = follow(FRAMES[:3], TRUTH[0])
    twins = copy.copy(tracker), copy.deepcopy(tracker), pickle.loads(pickle.dumps(tracker))
    assert {twin.update(FRAMES[3]) for twin in twins} == {tracker.update(FRAMES[3])}
    assert len(tracker.boxes) == 4


def test_bad_input_is_named():
    for box in [(500, 0, 9, 9), (0, 0, 0, 9), (0, 0, 9)]:
        with pytest.raises(ValueError, match="box"):
            MeanShiftTracker(FRAMES[0], box)
    tracker = MeanShiftTracker(FRAMES[0], TRUTH[0])
    with pytest.raises(ValueError, match=r"\(150, 200, 3\), not \(150, 200\)"):
        tracker.update(FRAMES[1][..., 0])
    with pytest.raises(ValueError, match="frame must be finite, but is nan"):
        tracker.update(FRAMES[1] * np.nan)
    assert len(tracker.boxes) == 1


@pytest.mark.parametrize("direction", [1, -1])
def test_the_crossing_sequence(shared_data, direction):
    imageio = pytest.importorskip("imageio.v3")
    folder = shared_data / "tracking" / "Crossing"
    frames = [imageio.imread(path) for path in sorted(folder.glob("img/*.jpg"))][::direction]
    truth = np.loadtxt(folder / "groundtruth_rect.txt")[::direction] - [1, 1, 0, 0]
    assert (centre_errors(follow(frames, truth[0]).boxes, truth) <= 20).mean() >= 0.9


@pytest.mark.parametrize(
    ("ground", "target", "dtype"),
    [(280, 301, np.float32), (-20, -5, float), (29_300, 29_400, np.uint16), (1e-4, 3e-4, float)],
)
def test_measurements_in_any_range(ground, target, dtype):
    scene = np.full((50, 100), ground, dtype)
    scene[15:35, 10:30] = target
    tracker = follow([np.roll(scene, 2 * step, axis=1) for step in range(20)], (10, 15, 20, 20))
    assert abs(tracker.box.x + tracker.box.width / 2 - 58) < 3


def test_the_pixel_type_may_change_between_frames():
    mixed = [frame / 255 if index % 2 else frame for index, frame in enumerate(FRAMES)]
    assert_allclose(follow(mixed, TRUTH[0]).boxes, follow(FRAMES, TRUTH[0]).boxes)
