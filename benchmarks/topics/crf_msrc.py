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
    labelling.add_unfitted(table, test)
    labelling.add_tuned(table, "Dense CRF, tuned", [part[::2] for part in train], test)
    labelling.add_trained(table, "Trained, with the defaults", {}, train, test, msrc.VOID, 1)
    for name, options in labelling.ABLATIONS.items():
        labelling.add_trained(table, name, options, train, test, msrc.VOID, n_epochs=7)
    yield table
