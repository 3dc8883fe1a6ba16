"""The deformable CRF, its ablations and a dense CRF on MSRC. It takes about nine minutes."""

from benchmarks.topics import _labelling as labelling
from benchmarks.topics import _msrc as msrc


def run():
    train, test = msrc.train_and_test()
    table = labelling.new_table(
        "Labelling MSRC",
        "16 classes at about 160x106. A third of the photographs, 127, fit one small neural "
        "classifier, whose probabilities all methods refine. Another third trains the CRF, and "
        "every second of those tunes the dense CRF. The last third is scored. The ablations "
        "take seven epochs, about half the default.",
    )
    labelling.add_all(table, train, test, msrc.VOID, tuning_step=2, ablation_step=1, n_epochs=7)
    yield table
