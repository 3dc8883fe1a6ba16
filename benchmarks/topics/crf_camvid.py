"""The deformable CRF, its ablations and a dense CRF on CamVid. It takes about five minutes."""

from benchmarks.topics import _camvid as camvid
from benchmarks.topics import _labelling as labelling


def run():
    train, test = camvid.train_and_test()
    table = labelling.new_table(
        "Labelling CamVid",
        "The 233 test images at 160x120, with 11 classes. All methods refine the probabilities of "
        "one small neural classifier. Those of the 367 training images are out of sample, and "
        "every 18th of them tunes the dense CRF. The ablations take one epoch on every "
        "second training image.",
    )
    labelling.add_all(table, train, test, camvid.VOID, tuning_step=18, ablation_step=2, n_epochs=1)
    yield table
